#include <memory>
#include <utility>

#include "bridge/torch/thread_pool.h"
#include "codegen/compile.h"
#include "codegen/cpu/parallel_for.h"
#include "runtime/backends/runnable_plan.h"
#include "runtime/log.h"

namespace dynamo::runtime {
namespace {

// Below this, handing the GIL to a waiting thread and getting it back costs more than it frees.
constexpr double kSecondsWorthReleasingGil = 20e-6;

// Two pools of spinning threads would slow each other.
void ShareTorchThreadPool() {
  static constexpr codegen::cpu::ThreadPool kPool = {bridge::TorchThreadCount, bridge::TorchParallelFor};
  if (bridge::HasTorchThreadPool()) codegen::cpu::SetThreadPool(&kPool);
}

class CpuPlan final : public RunnablePlan {
 public:
  explicit CpuPlan(std::unique_ptr<codegen::Plan> plan) : plain_(std::move(plan)), plan_(plain_.get()) {}
  explicit CpuPlan(std::unique_ptr<codegen::FrozenPlan> plan) : frozen_(std::move(plan)), plan_(&frozen_->plan()) {}

  std::optional<codegen::OwnedBuffers> Freeze(std::span<void* const> inputs) const override {
    return frozen_->Prepare(inputs);
  }

  std::string Describe() const { return plan_->Describe(); }

  Result Run(std::span<void* const> inputs, std::span<void* const> outputs, AtenHost& host) const override {
    if (releases_gil_) host.ReleaseGil();
    const codegen::RunStatus status = plan_->Run(inputs, outputs, &host, host.symbols());
    host.TakeGil();
    if (status == codegen::RunStatus::kOk) return Result::kOk;
    if (status != codegen::RunStatus::kHostFailed) PyErr_SetString(PyExc_RuntimeError, "a compiled kernel failed");
    return Result::kFailed;
  }

  bool Accepts(std::span<const int64_t> symbols) const override { return plan_->Accepts(symbols); }
  int kernel_count() const override { return plan_->kernel_count(); }

  double RunsPerCompilation() const override {
    constexpr double kSecondsToCompileKernel = 10e-3;
    constexpr double kSecondsToCall = 1e-6;
    return kSecondsToCompileKernel * (kernel_count() + 1) / (plan_->estimated_seconds() + kSecondsToCall);
  }

  void StartProfile() override { plan_->SetProfiling(true); }
  std::vector<LaunchTime> TakeProfile() override {
    std::vector<LaunchTime> times = LaunchTimesOf(plan_->Profile());
    plan_->SetProfiling(false);
    return times;
  }

 private:
  const std::unique_ptr<codegen::Plan> plain_;
  const std::unique_ptr<codegen::FrozenPlan> frozen_;
  codegen::Plan* const plan_;  // Of one of those.
  const bool releases_gil_ = plan_->estimated_seconds() > kSecondsWorthReleasingGil;
};

template <typename Plan>
absl::StatusOr<std::unique_ptr<CpuPlan>> Adopt(absl::StatusOr<std::unique_ptr<Plan>> plan) {
  if (!plan.ok()) return plan.status();
  return std::make_unique<CpuPlan>(*std::move(plan));
}

}  // namespace

absl::StatusOr<std::unique_ptr<RunnablePlan>> CompileForCpu(const graph::Graph& graph, const PlanRequest& request) {
  ShareTorchThreadPool();
  const codegen::Options options = {.symbols = {request.symbols.begin(), request.symbols.end()},
                                    .hints = {request.hints.begin(), request.hints.end()},
                                    .cache = codegen::DiskCache::OfUser(),
                                    .autotune = request.options.autotune};
  PyThreadState* thread = PyEval_SaveThread();
  absl::StatusOr<std::unique_ptr<CpuPlan>> plan =
      request.constant_inputs.empty() ? Adopt(codegen::Compile(graph, options))
                                      : Adopt(codegen::CompileFrozen(graph, request.constant_inputs, options));
  PyEval_RestoreThread(thread);
  if (!plan.ok()) return plan.status();
  Log("output_code", Level::kDebug, [&] { return "Launches on the CPU:\n" + (*plan)->Describe(); });
  return *std::move(plan);
}

}  // namespace dynamo::runtime
