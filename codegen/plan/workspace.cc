#include "codegen/plan/workspace.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>
#include <variant>

#include "absl/container/inlined_vector.h"

namespace dynamo::codegen {
namespace {

// Threads' scratch blocks start on pages of their own, out of reach of each other's prefetchers.
constexpr int64_t kPageBytes = MemoryBlock::kPageBytes;
// A plan keeps up to this much memory to itself.
constexpr int64_t kMostPrivateBytes = 256 << 10;

int64_t RoundUpToPage(int64_t bytes) { return (bytes + kPageBytes - 1) / kPageBytes * kPageBytes; }

int64_t Bytes(graph::Size bytes, std::span<const int64_t> sizes) {
  return std::min(Evaluate(bytes, sizes), kTooManyBytes);
}

}  // namespace

bool Workspace::Prepare(std::span<const int64_t> sizes, void* const* inputs, void* const* outputs) {
  if (!sized_ || !std::ranges::equal(sizes, sizes_)) Resize(sizes);
  if (block_ == nullptr) {
    block_ = total_bytes_ > kMostPrivateBytes ? MemoryBlock::Borrow() : std::make_unique<MemoryBlock>();
  }
  std::byte* memory = block_->Reserve(total_bytes_);
  if (memory == nullptr) return false;
  if (std::exchange(arena_, memory) != memory) Apply(arena_patches_, &arena_);
  scratch_ = memory + arena_bytes_;
  Apply(input_patches_, inputs);
  Apply(output_patches_, outputs);
  return true;
}

void Workspace::Finish() {
  if (total_bytes_ > kMostPrivateBytes) MemoryBlock::GiveBack(std::move(block_));
}

void Workspace::Resize(std::span<const int64_t> sizes) {
  sized_ = true;
  sizes_.assign(sizes.begin(), sizes.end());
  const ArenaLayout arena = LayOutArena(plan_.temporaries, sizes);
  absl::InlinedVector<int64_t, 32> task_counts;
  int workers = 1;
  scratch_bytes_ = 0;
  for (const PlanKernel& kernel : plan_.kernels) {
    task_counts.push_back(Evaluate(kernel.task_count, sizes));
    if (task_counts.back() > 1) workers = plan_.threads;
    scratch_bytes_ = std::max(scratch_bytes_, RoundUpToPage(Bytes(kernel.scratch_bytes, sizes)));
  }
  arena_bytes_ = RoundUpToPage(arena.bytes);
  total_bytes_ = arena_bytes_ + workers * scratch_bytes_;
  if (total_bytes_ > kMostPrivateBytes) block_.reset();

  arena_ = nullptr;
  arena_patches_.clear();
  steps_.clear();
  pointers_.clear();
  input_patches_.clear();
  output_patches_.clear();
  for (const codegen::Launch& launch : plan_.launches) {
    pointers_.push_back(sizes_.data());
    if (const auto* action = std::get_if<KernelLaunch>(&launch.action)) {
      const PlanKernel& kernel = plan_.kernels[action->kernel];
      steps_.push_back({kernel.code.function, task_counts[action->kernel], pointers_.size(),
                        Bytes(kernel.scratch_bytes, sizes) > 0});
      for (const Address& address : action->buffers) AddPointer(address, arena);
      continue;
    }
    const auto& call = std::get<HostLaunch>(launch.action);
    steps_.push_back({.first_pointer = pointers_.size()});
    for (const HostLaunch::Tensor& tensor : call.operands) AddPointer(tensor.address, arena);
    for (const HostLaunch::Tensor& tensor : call.results) AddPointer(tensor.address, arena);
  }
  for (size_t i = steps_.size(), end = 0; i-- > 0;) {
    if (steps_[i].function == nullptr) end = 0;
    if (steps_[i].task_count > 1) steps_[i].team_end = end = std::max(end, i + 1);
  }
}

void Workspace::AddPointer(const Address& address, const ArenaLayout& arena) {
  const int64_t offset = Evaluate(address.offset, sizes_);
  const auto pointer = static_cast<int32_t>(pointers_.size());
  if (address.space == Address::Space::kArena) {
    arena_patches_.push_back({pointer, 0, arena.offsets[address.index] + offset});
  } else {
    (address.space == Address::Space::kInput ? input_patches_ : output_patches_)
        .push_back({pointer, address.index, offset});
  }
  pointers_.push_back(nullptr);
}

void Workspace::Apply(const std::vector<Patch>& patches, void* const* bases) {
  for (const Patch& patch : patches) {
    pointers_[patch.pointer] = static_cast<std::byte*>(bases[patch.index]) + patch.offset;
  }
}

RunStatus Workspace::Run(Host* host, Profiler* profiler) const {
  RunStatus status = RunStatus::kOk;
  size_t next = 0;
  const auto launch_next = [&](cpu::Team* team) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = profiler != nullptr ? Clock::now() : Clock::time_point();
    status = Launch(next, host, team);
    if (profiler != nullptr) profiler->Record(next, std::chrono::nanoseconds(Clock::now() - start).count());
    ++next;
  };
  while (next < steps_.size() && status == RunStatus::kOk) {
    if (const size_t end = steps_[next].team_end; end == 0) {
      launch_next(nullptr);
    } else {
      cpu::Team::Run(plan_.threads, [&](cpu::Team& team) {
        while (next < end && status == RunStatus::kOk) launch_next(&team);
      });
    }
  }
  return status;
}

RunStatus Workspace::Launch(size_t number, Host* host, cpu::Team* team) const {
  const Step& step = steps_[number];
  void* const* pointers = pointers_.data() + step.first_pointer;
  if (step.function == nullptr) {
    const bool ok = CallHost(std::get<HostLaunch>(plan_.launches[number].action), pointers, sizes_, host);
    return ok ? RunStatus::kOk : RunStatus::kHostFailed;
  }
  if (step.task_count <= 1) {
    const bool ok = step.task_count < 1 || step.function(pointers, 0, 1, scratch_) == 0;
    return ok ? RunStatus::kOk : RunStatus::kCheckFailed;
  }
  for (int worker = 0; step.has_scratch && worker < plan_.threads; ++worker) {
    ClearMemo(scratch_ + worker * scratch_bytes_);
  }
  std::atomic<bool> ok = true;
  team->ParallelFor(step.task_count, [&](int64_t begin, int64_t end, int worker) {
    if (step.function(pointers, begin, end, scratch_ + worker * scratch_bytes_) != 0) ok = false;
  });
  return ok ? RunStatus::kOk : RunStatus::kCheckFailed;
}

}  // namespace dynamo::codegen
