#include "codegen/plan/plan.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "codegen/cpu/parallel_for.h"
#include "codegen/plan/contents.h"
#include "codegen/plan/guarded_run.h"
#include "codegen/plan/profiler.h"

namespace dynamo::codegen {
namespace {

// Threads' scratch blocks start on pages of their own, out of reach of each other's prefetchers.
constexpr int64_t kPageBytes = 4096;
// How many idle workspaces a plan keeps. Runs beyond that many at once allocate their own.
constexpr size_t kIdleWorkspaces = 16;

int64_t RoundUpToPage(int64_t bytes) { return (bytes + kPageBytes - 1) / kPageBytes * kPageBytes; }

// A launch, reduced to what running it reads.
struct Step {
  cpu::KernelFunction function = nullptr;  // Null for a host call.
  int64_t task_count = 1;
  size_t first_pointer = 0;
};

// An entry of the pointer table, and where it points within an input, an output or the arena.
struct Patch {
  int32_t pointer = 0;
  int32_t index = 0;
  int64_t offset = 0;
};

// All the memory that one run writes, apart from the caller's.
struct Workspace {
  std::unique_ptr<std::byte, decltype(&std::free)> memory{nullptr, &std::free};  // The arena, then scratch.
  std::byte* scratch = nullptr;
  std::vector<void*> pointers;  // The arguments of every launch. Those into the arena are set once.
  std::vector<HostTensor> host_tensors;
};

void Apply(const std::vector<Patch>& patches, void* const* bases, void** pointers) {
  for (const Patch& patch : patches) {
    pointers[patch.pointer] = static_cast<std::byte*>(bases[patch.index]) + patch.offset;
  }
}

}  // namespace

class Plan::State {
 public:
  explicit State(PlanContents contents) : contents_(std::move(contents)), profiler_(contents_.launches) {
    for (const Launch& launch : contents_.launches) {
      std::visit([this](const auto& action) { AddStep(action); }, launch.action);
    }
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    for (std::atomic<Workspace*>& slot : idle_) delete slot.load();
  }

  const PlanContents& contents() const { return contents_; }
  Profiler& profiler() { return profiler_; }
  std::atomic<GuardPages>& guard_pages() { return guard_pages_; }
  bool has_host_calls() const { return has_host_calls_; }

  RunStatus Run(void* const* inputs, void* const* outputs, Host* host) {
    std::unique_ptr<Workspace> workspace = AcquireWorkspace();
    if (workspace == nullptr) return RunStatus::kOutOfMemory;
    Apply(input_patches_, inputs, workspace->pointers.data());
    Apply(output_patches_, outputs, workspace->pointers.data());
    const bool profiling = profiler_.enabled();
    RunStatus status = RunStatus::kOk;
    for (size_t i = 0, count = steps_.size(); i < count && status == RunStatus::kOk; ++i) {
      status = profiling ? TimeStep(i, *workspace, host) : RunStep(i, *workspace, host);
    }
    ReleaseWorkspace(std::move(workspace));
    return status;
  }

 private:
  void AddStep(const KernelLaunch& launch) {
    const PlanKernel& kernel = contents_.kernels[launch.kernel];
    steps_.push_back({kernel.code.function, kernel.task_count, pointer_count_});
    for (const Address& address : launch.buffers) AddPointer(address);
    scratch_bytes_ = std::max(scratch_bytes_, RoundUpToPage(kernel.scratch_bytes));
    if (kernel.task_count > 1) workers_ = contents_.threads;
  }

  void AddStep(const HostLaunch& launch) {
    steps_.push_back({.first_pointer = pointer_count_});
    for (const HostLaunch::Tensor& tensor : launch.operands) AddPointer(tensor.address);
    for (const HostLaunch::Tensor& tensor : launch.results) AddPointer(tensor.address);
    has_host_calls_ = true;
  }

  void AddPointer(const Address& address) {
    std::vector<Patch>& patches = address.space == Address::Space::kInput    ? input_patches_
                                  : address.space == Address::Space::kOutput ? output_patches_
                                                                             : arena_patches_;
    const int index = address.space == Address::Space::kArena ? 0 : address.index;
    patches.push_back({static_cast<int32_t>(pointer_count_++), index, address.offset});
  }

  // Idle workspaces are handed over by atomic exchange, so there is no lock for a fork to catch held.
  std::unique_ptr<Workspace> AcquireWorkspace() {
    for (std::atomic<Workspace*>& slot : idle_) {
      if (Workspace* idle = slot.exchange(nullptr, std::memory_order_acquire)) return std::unique_ptr<Workspace>(idle);
    }
    return NewWorkspace();
  }

  void ReleaseWorkspace(std::unique_ptr<Workspace> workspace) {
    for (std::atomic<Workspace*>& slot : idle_) {
      workspace.reset(slot.exchange(workspace.release(), std::memory_order_acq_rel));
      if (workspace == nullptr) return;
    }
  }

  std::unique_ptr<Workspace> NewWorkspace() const {
    auto workspace = std::make_unique<Workspace>();
    const int64_t arena_bytes = RoundUpToPage(contents_.arena_bytes);
    if (const int64_t bytes = arena_bytes + workers_ * scratch_bytes_; bytes > 0) {
      workspace->memory.reset(static_cast<std::byte*>(std::aligned_alloc(kPageBytes, bytes)));
      if (workspace->memory == nullptr) return nullptr;
    }
    workspace->scratch = workspace->memory.get() + arena_bytes;
    workspace->pointers.resize(pointer_count_);
    void* const arena = workspace->memory.get();
    Apply(arena_patches_, &arena, workspace->pointers.data());
    return workspace;
  }

  RunStatus RunStep(size_t i, Workspace& workspace, Host* host) const {
    const Step& step = steps_[i];
    void* const* pointers = workspace.pointers.data() + step.first_pointer;
    if (step.function == nullptr) {
      const bool ok = CallHost(std::get<HostLaunch>(contents_.launches[i].action), pointers, workspace, host);
      return ok ? RunStatus::kOk : RunStatus::kHostFailed;
    }
    const bool ok = step.task_count == 1 ? step.function(pointers, 0, 1, workspace.scratch) == 0
                                         : RunInParallel(step, pointers, workspace.scratch);
    return ok ? RunStatus::kOk : RunStatus::kCheckFailed;
  }

  RunStatus TimeStep(size_t i, Workspace& workspace, Host* host) {
    const auto start = std::chrono::steady_clock::now();
    const RunStatus status = RunStep(i, workspace, host);
    profiler_.Record(i, std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count());
    return status;
  }

  bool RunInParallel(const Step& step, void* const* pointers, std::byte* scratch) const {
    std::atomic<bool> ok = true;
    cpu::ParallelFor(step.task_count, workers_, [&](int64_t begin, int64_t end, int worker) {
      if (step.function(pointers, begin, end, scratch + worker * scratch_bytes_) != 0) ok = false;
    });
    return ok;
  }

  static bool CallHost(const HostLaunch& launch, void* const* pointers, Workspace& workspace, Host* host) {
    workspace.host_tensors.clear();
    for (const auto* tensors : {&launch.operands, &launch.results}) {
      for (const HostLaunch::Tensor& tensor : *tensors) {
        workspace.host_tensors.push_back({*pointers++, tensor.dtype, tensor.sizes, tensor.strides});
      }
    }
    const std::span<const HostTensor> all = workspace.host_tensors;
    return host != nullptr && host->Call(launch.id, all.first(launch.operands.size()), all.last(launch.results.size()));
  }

  const PlanContents contents_;
  Profiler profiler_;
  std::vector<Step> steps_;
  std::vector<Patch> input_patches_;
  std::vector<Patch> output_patches_;
  std::vector<Patch> arena_patches_;
  size_t pointer_count_ = 0;
  int64_t scratch_bytes_ = 0;  // For each worker.
  int workers_ = 1;
  bool has_host_calls_ = false;
  std::atomic<GuardPages> guard_pages_ = GuardPages::kOff;
  std::array<std::atomic<Workspace*>, kIdleWorkspaces> idle_{};
};

Plan::Plan(PlanContents contents) : state_(std::make_unique<State>(std::move(contents))) {}
Plan::~Plan() = default;

RunStatus Plan::Run(std::span<void* const> inputs, std::span<void* const> outputs, Host* host) const {
  if (const GuardPages side = state_->guard_pages().load(std::memory_order_relaxed); side != GuardPages::kOff)
      [[unlikely]] {
    return RunGuarded(state_->contents(), side, inputs, outputs, host, state_->profiler());
  }
  return state_->Run(inputs.data(), outputs.data(), host);
}

bool Plan::has_host_calls() const { return state_->has_host_calls(); }
double Plan::estimated_seconds() const { return state_->contents().estimated_seconds; }
size_t Plan::arena_bytes() const { return state_->contents().arena_bytes; }
int Plan::launch_count() const { return static_cast<int>(state_->contents().launches.size()); }
int Plan::kernel_count() const { return static_cast<int>(state_->contents().kernels.size()); }

std::string Plan::Describe() const {
  std::string text;
  for (const Launch& launch : state_->contents().launches) absl::StrAppend(&text, launch.description, "\n");
  return text;
}

void Plan::SetProfiling(bool enabled) { state_->profiler().SetEnabled(enabled); }
std::vector<LaunchProfile> Plan::Profile() const { return state_->profiler().Totals(); }

void Plan::SetGuardPages(GuardPages side) { state_->guard_pages() = side; }

}  // namespace dynamo::codegen
