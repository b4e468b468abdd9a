#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "bridge/torch/cuda.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/tensors.h"
#include "codegen/cuda/plan.h"
#include "runtime/backends/runnable_plan.h"
#include "runtime/log.h"

namespace dynamo::runtime {
namespace {

namespace cuda = codegen::cuda;

// With fewer launches, handing the GIL to a waiting thread and getting it back costs more than it frees.
constexpr size_t kLaunchesWorthReleasingGil = 8;

// Devices are never closed, since plans may be released while the process exits.
absl::StatusOr<cuda::Device*> DeviceNumbered(int index) {
  static auto& devices = *new std::map<int, absl::StatusOr<std::unique_ptr<cuda::Device>>>;
  if (!devices.contains(index)) devices.emplace(index, cuda::Device::Open(index));
  const absl::StatusOr<std::unique_ptr<cuda::Device>>& device = devices.at(index);
  return device.ok() ? absl::StatusOr<cuda::Device*>(device->get()) : device.status();
}

cuda::Precision CurrentPrecision() {
  const bridge::CudaPrecision now = bridge::CudaPrecision::Current();
  return {now.tf32_products, now.tf32_convolutions, now.deterministic_convolutions};
}

bool WantsDeterminism() { return bridge::Modes::Current().Get(bridge::Modes::kDeterministic) != 0; }

std::string Listing(const cuda::Program& program) {
  std::string text = "Launches on the GPU:\n" + program.Describe();
  for (const cuda::Program::Kernel& kernel : program.kernels) {
    absl::StrAppend(&text, "\n// ", kernel.blocks, " blocks of ", kernel.threads, " threads\n", kernel.source);
  }
  return text;
}

class CudaPlan final : public RunnablePlan {
 public:
  CudaPlan(std::unique_ptr<cuda::Plan> plan, const PlanRequest& request, bool is_deterministic)
      : plan_(std::move(plan)),
        device_(request.device),
        replays_(request.options.cuda_graphs),
        is_deterministic_(is_deterministic),
        calls_libraries_(std::ranges::any_of(plan_->program().launches, [](const cuda::Program::Launch& launch) {
          return std::holds_alternative<cuda::Program::LibraryLaunch>(launch.action);
        })) {}

  Result Run(std::span<void* const> inputs, std::span<void* const> outputs, AtenHost& host) const override {
    // PyTorch's allocator gives freed memory only to later work on the same stream, so these can go once all is
    // enqueued.
    absl::InlinedVector<bridge::Ref, 2> borrowed;
    const bool releases_gil = plan_->program().launches.size() >= kLaunchesWorthReleasingGil;
    const auto allocate = [&](int64_t bytes) -> void* {
      host.TakeGil();
      const bridge::Ref& tensor =
          borrowed.emplace_back(bridge::NewTensor(static_cast<int>(graph::DType::kU8), {bytes}, {1}, device_));
      void* address = tensor ? bridge::ReadableData(tensor.get(), bytes).value_or(nullptr) : nullptr;
      if (releases_gil) host.ReleaseGil();
      return address;
    };
    const cuda::RunContext context = {.stream = bridge::CurrentStream(device_),
                                      .allocate = allocate,
                                      .precision = calls_libraries_ ? CurrentPrecision() : cuda::Precision(),
                                      .host = &host,
                                      .replays = replays_};
    if (releases_gil) host.ReleaseGil();
    const absl::Status status = plan_->Run(inputs, outputs, host.symbols(), context);
    host.TakeGil();
    if (status.ok()) return Result::kOk;
    if (absl::IsUnimplemented(status)) WarnOfFallback(status.message());
    if (PyErr_Occurred() == nullptr)
      PyErr_SetString(PyExc_RuntimeError, absl::StrCat("CUDA error: ", status.message()).c_str());
    const bool may_have_written = std::ranges::any_of(plan_->program().inputs, &cuda::Program::Input::is_written);
    return absl::IsInternal(status) && may_have_written ? Result::kBroken : Result::kFailed;
  }

  bool Accepts(std::span<const int64_t> symbols) const override {
    return plan_->program().Accepts(symbols) && (is_deterministic_ || !WantsDeterminism());
  }
  int kernel_count() const override { return static_cast<int>(plan_->program().kernels.size()); }

  double RunsPerCompilation() const override {
    constexpr double kSecondsToCompileKernel = 30e-3;
    constexpr double kSecondsToLaunch = 5e-6;
    return kSecondsToCompileKernel * (kernel_count() + 1) /
           (kSecondsToLaunch * static_cast<double>(plan_->program().launches.size() + 1));
  }

  void StartProfile() override { plan_->SetProfiling(true); }
  std::vector<LaunchTime> TakeProfile() override {
    plan_->SetProfiling(false);
    return LaunchTimesOf(plan_->Profile());
  }

 private:
  const std::unique_ptr<cuda::Plan> plan_;
  const int device_;
  const bool replays_;
  const bool is_deterministic_;
  const bool calls_libraries_;
};

absl::StatusOr<std::unique_ptr<RunnablePlan>> TryToCompile(const graph::Graph& graph, const PlanRequest& request) {
  const absl::StatusOr<cuda::Device*> device = DeviceNumbered(request.device);
  if (!device.ok()) return device.status();
  const cuda::Options options = {.target = (*device)->target(),
                                 .deterministic = WantsDeterminism(),
                                 .host_inputs = request.host_inputs,
                                 .symbols = {request.symbols.begin(), request.symbols.end()},
                                 .hints = {request.hints.begin(), request.hints.end()}};
  const cuda::Precision precision = CurrentPrecision();
  PyThreadState* thread = PyEval_SaveThread();
  absl::StatusOr<std::unique_ptr<cuda::Plan>> plan = cuda::Plan::Compile(**device, graph, options, precision);
  PyEval_RestoreThread(thread);
  if (!plan.ok()) return plan.status();
  Log("output_code", Level::kDebug, [&] { return Listing((*plan)->program()); });
  return std::make_unique<CudaPlan>(*std::move(plan), request, options.deterministic);
}

}  // namespace

absl::StatusOr<std::unique_ptr<RunnablePlan>> CompileForCuda(const graph::Graph& graph, const PlanRequest& request) {
  absl::StatusOr<std::unique_ptr<RunnablePlan>> plan = TryToCompile(graph, request);
  // What the compiler merely does not do shows in the graph's summary, as on a CPU.
  if (!plan.ok() && !absl::IsUnimplemented(plan.status())) WarnOfFallback(plan.status().message());
  return plan;
}

}  // namespace dynamo::runtime
