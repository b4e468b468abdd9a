#include "codegen/plan/plan.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "codegen/plan/contents.h"
#include "codegen/plan/guarded_run.h"
#include "codegen/plan/idle_objects.h"
#include "codegen/plan/profiler.h"
#include "codegen/plan/workspace.h"

namespace dynamo::codegen {

class Plan::State {
 public:
  explicit State(PlanContents contents) : contents_(std::move(contents)), profiler_(contents_.launches) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  // The shared memory may be as large as it is only for this plan.
  ~State() { MemoryBlock::FreeIdle(); }

  const PlanContents& contents() const { return contents_; }
  Profiler& profiler() { return profiler_; }
  std::atomic<GuardPages>& guard_pages() { return guard_pages_; }

  RunStatus Run(void* const* inputs, void* const* outputs, Host* host, std::span<const int64_t> sizes) {
    std::unique_ptr<Workspace> workspace = idle_.Take();
    if (workspace == nullptr) workspace = std::make_unique<Workspace>(contents_);
    if (!workspace->Prepare(sizes, inputs, outputs)) return RunStatus::kOutOfMemory;
    const RunStatus status = workspace->Run(host, profiler_.enabled() ? &profiler_ : nullptr);
    workspace->Finish();
    idle_.Put(std::move(workspace));
    return status;
  }

 private:
  const PlanContents contents_;
  Profiler profiler_;
  std::atomic<GuardPages> guard_pages_ = GuardPages::kOff;
  IdleObjects<Workspace> idle_;
};

Plan::Plan(PlanContents contents) : state_(std::make_unique<State>(std::move(contents))) {}
Plan::~Plan() = default;

RunStatus Plan::Run(std::span<void* const> inputs, std::span<void* const> outputs, Host* host,
                    std::span<const int64_t> sizes) const {
  if (const GuardPages side = state_->guard_pages().load(std::memory_order_relaxed); side != GuardPages::kOff)
      [[unlikely]] {
    return RunGuarded(state_->contents(), side, inputs, outputs, host, sizes, state_->profiler());
  }
  return state_->Run(inputs.data(), outputs.data(), host, sizes);
}

bool Plan::Accepts(std::span<const int64_t> sizes) const {
  const PlanContents& contents = state_->contents();
  return sizes.size() == contents.hints.size() &&
         std::ranges::all_of(contents.conditions, [&](const graph::Condition& each) { return each.HoldsFor(sizes); });
}

bool Plan::has_host_calls() const {
  return std::ranges::any_of(state_->contents().launches,
                             [](const Launch& launch) { return std::holds_alternative<HostLaunch>(launch.action); });
}

double Plan::estimated_seconds() const { return state_->contents().estimated_seconds; }
size_t Plan::arena_bytes() const { return LayOutArena(state_->contents().temporaries, state_->contents().hints).bytes; }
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
