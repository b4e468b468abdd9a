#include "codegen/cpu/jit.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/strings/str_cat.h"
#include "codegen/cpu/llvm/backend.h"
#include "codegen/cpu/llvm/linker.h"
#include "codegen/cpu/math/legalize.h"
#include "codegen/cpu/parallel_for.h"

namespace dynamo::codegen::cpu {
namespace {

absl::StatusOr<std::string> Translate(const kernel::Kernel& kernel, const Target& target, const std::string& name,
                                      llvm::Output output) {
  const absl::StatusOr<kernel::Kernel> legal = math::Legalize(kernel, target);
  if (!legal.ok()) return legal.status();
  return llvm::Generate(*legal, target, name, output);
}

// All that machine code depends on. Numbers are mostly small, so each takes only the bytes that it needs.
std::string KeyOf(const kernel::Kernel& kernel, Isa isa) {
  std::string key = absl::StrCat(BuildIdentity(), " ", Name(isa), " ", kernel.buffer_count, " ", kernel.task_count, " ",
                                 kernel.scratch_bytes, "\n");
  const auto append = [&key](auto number) {
    auto bits = static_cast<uint64_t>(number);
    for (; bits >= 0x80; bits >>= 7) key.push_back(static_cast<char>(bits | 0x80));
    key.push_back(static_cast<char>(bits));
  };
  for (const auto& [opcode, type, operands, immediate, list] : kernel.instructions) {
    append(opcode);
    append(type.dtype);
    append(2 * type.lanes + (type.is_pointer ? 1 : 0));
    append(immediate);
    append(operands.size());
    std::ranges::for_each(operands, append);
    append(list.size());
    std::ranges::for_each(list, append);
  }
  return key;
}

// Guards all that follows. It is held for a whole batch and across fork(), so a child never inherits LLVM in mid-step.
std::mutex jit_mutex;
[[maybe_unused]] const int kForkHandlers =
    pthread_atfork([] { jit_mutex.lock(); }, [] { jit_mutex.unlock(); }, [] { jit_mutex.unlock(); });

// All the generated code in the process.
class CodeCache {
 public:
  // Never destroyed, because kernels may be released while the process exits.
  static CodeCache& Instance() {
    static auto* const cache = new CodeCache;
    return *cache;
  }

  absl::StatusOr<std::vector<CompiledKernel>> Compile(absl::Span<const kernel::Kernel> kernels, const Target& target,
                                                      const DiskCache& disk) {
    if (linker_ == nullptr) {
      absl::StatusOr<std::unique_ptr<llvm::Linker>> linker = llvm::Linker::Create();
      if (!linker.ok()) return linker.status();
      linker_ = *std::move(linker);
    }
    std::vector<Slot*> slots;
    std::vector<Job> jobs;
    for (const kernel::Kernel& kernel : kernels) {
      const auto [slot, is_new] = code_.try_emplace(Key{target.isa, kernel});
      slots.push_back(&*slot);
      if (is_new) jobs.push_back({&*slot});
    }
    GenerateAll(jobs, target, disk);
    if (absl::Status status = LoadAll(jobs); !status.ok()) return status;
    std::vector<CompiledKernel> compiled;
    compiled.reserve(slots.size());
    for (Slot* slot : slots) {
      ++slot->second.users;
      compiled.push_back({reinterpret_cast<KernelFunction>(slot->second.loaded.function), {slot, Release}});
    }
    return compiled;
  }

 private:
  using Key = std::pair<Isa, kernel::Kernel>;
  struct Code {
    llvm::Linker::Loaded loaded{};
    int64_t users = 0;
  };
  using Slot = std::pair<const Key, Code>;
  struct Job {
    Slot* slot;
    std::string name = {};
    absl::StatusOr<std::string> object = "";
  };

  static void Generate(Job& job, const Target& target, const DiskCache& disk) {
    const kernel::Kernel& kernel = job.slot->first.second;
    const std::string key = KeyOf(kernel, target.isa);
    job.name = absl::StrCat("cdynamo_kernel_", absl::Hex(StableHash(key)));
    if (const std::optional<std::string> object = disk.Find(Name(target.isa), key)) {
      job.object = *object;
      return;
    }
    job.object = Translate(kernel, target, job.name, llvm::Output::kObject);
    if (job.object.ok()) disk.Store(Name(target.isa), key, *job.object);
  }

  static void GenerateAll(std::vector<Job>& jobs, const Target& target, const DiskCache& disk) {
    // Longest first, so that the threads finish together.
    std::ranges::sort(jobs, std::greater(), [](const Job& job) { return job.slot->first.second.instructions.size(); });
    std::atomic<size_t> next = 0;
    auto work = [&] {
      for (size_t i = next++; i < jobs.size(); i = next++) Generate(jobs[i], target, disk);
    };
    if (jobs.size() <= 1 || IsForkedChild()) {
      work();
      return;
    }
    const auto trampoline = [](int64_t, int64_t, void* context) { (*static_cast<decltype(work)*>(context))(); };
    OwnThreadPool().run(0, std::ssize(jobs), 1, trampoline, &work);
  }

  // All or nothing.
  absl::Status LoadAll(const std::vector<Job>& jobs) {
    for (const Job& job : jobs) {
      absl::StatusOr<llvm::Linker::Loaded> loaded =
          job.object.ok() ? linker_->Load(*job.object, job.name) : job.object.status();
      if (!loaded.ok()) {
        for (const Job& each : jobs) Erase(each.slot);
        return loaded.status();
      }
      job.slot->second.loaded = *loaded;
    }
    return absl::OkStatus();
  }

  static void Release(Slot* slot) {
    const std::lock_guard lock(jit_mutex);
    if (--slot->second.users == 0) Instance().Erase(slot);
  }

  void Erase(Slot* slot) {
    if (slot->second.loaded.function != nullptr) llvm::Linker::Unload(slot->second.loaded);
    code_.erase(code_.find(slot->first));
  }

  std::unique_ptr<llvm::Linker> linker_;
  absl::node_hash_map<Key, Code> code_;
};

}  // namespace

absl::StatusOr<std::vector<CompiledKernel>> CompileKernels(absl::Span<const kernel::Kernel> kernels,
                                                           const Target& target, const DiskCache& disk) {
  const std::lock_guard lock(jit_mutex);
  return CodeCache::Instance().Compile(kernels, target, disk);
}

absl::StatusOr<std::string> Assembly(const kernel::Kernel& kernel, const Target& target) {
  const std::lock_guard lock(jit_mutex);
  return Translate(kernel, target, "kernel", llvm::Output::kAssembly);
}

}  // namespace dynamo::codegen::cpu
