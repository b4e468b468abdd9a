#include "codegen/plan/guarded_run.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <variant>
#include <vector>

#include "codegen/cpu/parallel_for.h"
#include "codegen/plan/guarded_buffer.h"
#include "codegen/plan/workspace.h"

namespace dynamo::codegen {
namespace {

using Buffers = std::deque<GuardedBuffer>;

class GuardedRun {
 public:
  GuardedRun(const PlanContents& plan, GuardPages side, std::span<void* const> inputs, std::span<void* const> outputs,
             std::span<const int64_t> sizes)
      : plan_(plan), inputs_(inputs), outputs_(outputs), sizes_(sizes), scratch_(plan.kernels.size()) {
    const auto flush = side == GuardPages::kBefore ? GuardedBuffer::Flush::kStart : GuardedBuffer::Flush::kEnd;
    for (const Temporary& temporary : plan.temporaries)
      temporaries_.emplace_back(Evaluate(temporary.bytes, sizes), flush);
    for (size_t k = 0; k < plan.kernels.size(); ++k) {
      const int64_t workers = std::clamp<int64_t>(Evaluate(plan.kernels[k].task_count, sizes), 1, plan.threads);
      for (int64_t i = 0; i < workers; ++i)
        scratch_[k].emplace_back(Evaluate(plan.kernels[k].scratch_bytes, sizes), flush);
    }
  }

  bool IsMapped() const {
    const auto all_mapped = [](const Buffers& buffers) { return std::ranges::all_of(buffers, &GuardedBuffer::data); };
    return all_mapped(temporaries_) && std::ranges::all_of(scratch_, all_mapped);
  }

  RunStatus Run(const Launch& launch, Host* host) const {
    if (const auto* call = std::get_if<HostLaunch>(&launch.action)) return Call(*call, host);
    const auto& action = std::get<KernelLaunch>(launch.action);
    const RunStatus status = RunKernel(action);
    if (!StayedInBounds(action)) {
      std::fprintf(stderr, "cdynamo: a kernel wrote out of bounds: %s\n", launch.description.c_str());
      std::abort();
    }
    return status;
  }

 private:
  void* Locate(const Address& address) const {
    const int64_t offset = Evaluate(address.offset, sizes_);
    if (address.space == Address::Space::kArena) return temporaries_[address.index].data() + offset;
    void* const start = (address.space == Address::Space::kInput ? inputs_ : outputs_)[address.index];
    return static_cast<std::byte*>(start) + offset;
  }

  RunStatus Call(const HostLaunch& launch, Host* host) const {
    std::vector<void*> pointers;
    for (const auto* tensors : {&launch.operands, &launch.results}) {
      for (const HostLaunch::Tensor& tensor : *tensors) pointers.push_back(Locate(tensor.address));
    }
    return CallHost(launch, pointers.data(), sizes_, host) ? RunStatus::kOk : RunStatus::kHostFailed;
  }

  RunStatus RunKernel(const KernelLaunch& launch) const {
    std::vector<void*> pointers = {const_cast<int64_t*>(sizes_.data())};
    for (const Address& address : launch.buffers) pointers.push_back(Locate(address));
    const PlanKernel& kernel = plan_.kernels[launch.kernel];
    const Buffers& scratch = scratch_[launch.kernel];
    std::atomic<bool> ok = true;
    cpu::ParallelFor(Evaluate(kernel.task_count, sizes_), static_cast<int>(scratch.size()),
                     [&](int64_t begin, int64_t end, int worker) {
                       if (Evaluate(kernel.scratch_bytes, sizes_) > 0) ClearMemo(scratch[worker].data());
                       if (kernel.code.function(pointers.data() + 1, begin, end, scratch[worker].data()) != 0)
                         ok = false;
                     });
    return ok ? RunStatus::kOk : RunStatus::kCheckFailed;
  }

  bool StayedInBounds(const KernelLaunch& launch) const {
    const auto is_intact = [this](const Address& address) {
      return address.space != Address::Space::kArena || temporaries_[address.index].IsSlackBlank();
    };
    return std::ranges::all_of(launch.buffers, is_intact) &&
           std::ranges::all_of(scratch_[launch.kernel], &GuardedBuffer::IsSlackBlank);
  }

  const PlanContents& plan_;
  std::span<void* const> inputs_;
  std::span<void* const> outputs_;
  std::span<const int64_t> sizes_;
  Buffers temporaries_;
  std::vector<Buffers> scratch_;  // By kernel, then by worker.
};

}  // namespace

RunStatus RunGuarded(const PlanContents& plan, GuardPages side, std::span<void* const> inputs,
                     std::span<void* const> outputs, Host* host, std::span<const int64_t> sizes, Profiler& profiler) {
  const GuardedRun run(plan, side, inputs, outputs, sizes);
  if (!run.IsMapped()) return RunStatus::kOutOfMemory;
  const bool profiling = profiler.enabled();
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    const auto start = std::chrono::steady_clock::now();
    const RunStatus status = run.Run(plan.launches[i], host);
    if (profiling) profiler.Record(i, std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count());
    if (status != RunStatus::kOk) return status;
  }
  return RunStatus::kOk;
}

}  // namespace dynamo::codegen
