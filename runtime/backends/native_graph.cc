#include "runtime/backends/native_graph.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "bridge/python/ref.h"
#include "bridge/torch/tensors.h"
#include "graph/aten/lower.h"
#include "runtime/backends/aten_graph.h"
#include "runtime/backends/aten_host.h"
#include "runtime/backends/backends.h"
#include "runtime/backends/checkpoint.h"
#include "runtime/backends/control_flow.h"
#include "runtime/backends/first_run.h"
#include "runtime/backends/frozen_weights.h"
#include "runtime/backends/interpreter.h"
#include "runtime/backends/plans.h"
#include "runtime/backends/sized_graph.h"
#include "runtime/backends/training/training_graph.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using graph::aten::OutputSource;
using graph::aten::TensorId;
using tracer::BaseOf;

std::vector<TensorId> ViewOutputs(const tracer::Recording& recording, const graph::aten::Lowered& lowered) {
  std::vector<TensorId> views;
  for (size_t i = 0; i < lowered.outputs.size(); ++i) {
    const OutputSource::Kind kind = lowered.outputs[i].kind;
    if (kind == OutputSource::Kind::kViewOfInput || kind == OutputSource::Kind::kViewOfBuffer) {
      views.push_back(recording.outputs[i]);
    }
  }
  return views;
}

// Views are rebuilt by making the recorded view calls again, so that autograd sees them as it does in eager. Those
// calls must start from a buffer that is laid out like the tensor that they started from when recorded.
absl::Status CheckViewsCanBeRebuilt(const tracer::Recording& recording, const graph::aten::Lowered& lowered) {
  for (size_t i = 0; i < lowered.outputs.size(); ++i) {
    if (lowered.outputs[i].kind != OutputSource::Kind::kViewOfBuffer) continue;
    const graph::Output& buffer = lowered.graph.outputs()[lowered.outputs[i].index];
    const graph::aten::Layout& base = recording.program.tensor(BaseOf(recording.program, recording.outputs[i])).layout;
    if (base.sizes != lowered.graph.sizes(buffer.value) || base.strides != buffer.strides) {
      return absl::UnimplementedError("an output lies in a tensor that has gaps or overlaps itself");
    }
  }
  return absl::OkStatus();
}

bool FitsOneDevice(const tracer::Recording& recording) {
  graph::SizeContext sizes(recording.symbols, recording.hints);
  const graph::SizeContext::Scope scope(&sizes);
  return RequestFor(recording, recording.hints, {}).ok();
}

class NativeGraph final : public Variant {
 public:
  NativeGraph(std::shared_ptr<AtenGraph> aten, graph::aten::Lowered lowered, std::unique_ptr<RunnablePlan> plan,
              const PlanRequest& request, const std::vector<int>& view_calls,
              std::span<const graph::Condition> conditions)
      : aten_(std::move(aten)),
        footprint_(aten_->footprint()),
        plan_(std::move(plan)),
        device_(request.device),
        views_(recording(), view_calls),
        version_bumps_(VersionBumps(recording(), lowered, view_calls)),
        outputs_(std::move(lowered.outputs)),
        opaque_calls_(std::move(lowered.opaque_calls)),
        conditions_(conditions.begin(), conditions.end()),
        buffers_(OutputTensors(lowered.graph, request.device)) {
    if (!request.constant_inputs.empty()) weights_.emplace(footprint_, *plan_, request.constant_inputs);
  }

  RunResult Run(PyObject* const* inputs, PyObject** outputs) override {
    InputData input_data;
    if (!footprint_.Locate(inputs, input_data)) return RunResult::kRerunEagerly;
    if (footprint_.HasOverlap(input_data)) return aten_->Run(inputs, outputs);
    const std::shared_ptr<const void> frozen = weights_ ? weights_->Extend(inputs, input_data) : nullptr;
    if (weights_ && frozen == nullptr) return aten_->Run(inputs, outputs);

    const std::span<const int64_t> symbols = input_data.symbols;
    Checkpoint checkpoint(footprint_);
    Buffers buffers;
    for (const graph::aten::Tensor& buffer : buffers_) {
      if (!buffers.Allocate(buffer, symbols)) return checkpoint.Fail(/*undoable=*/true);
    }

    AtenHost host(recording(), opaque_calls_, symbols, device_);
    if (const RunnablePlan::Result result = plan_->Run(input_data.addresses, buffers.addresses, host);
        result != RunnablePlan::Result::kOk) {
      return checkpoint.Fail(result == RunnablePlan::Result::kFailed &&
                             (!host.made_external_call() || footprint_.journaled));
    }
    for (const int input : version_bumps_) bridge::BumpVersion(footprint_.inputs[input].Tensor(inputs));
    if (!views_.empty()) return DeliverWithViews(inputs, symbols, buffers, outputs);
    for (const OutputSource& source : outputs_) *outputs++ = Py_NewRef(Origin(source, inputs, buffers));
    return RunResult::kOk;
  }

  bool Accepts(std::span<const int64_t> symbols) const override {
    return plan_->Accepts(symbols) &&
           std::ranges::all_of(conditions_, [&](const auto& each) { return each.HoldsFor(symbols); });
  }

  double RunsPerGeneration() const override { return plan_->RunsPerCompilation(); }

  GraphSummary Summary() const override {
    GraphSummary summary{.generated_kernels = plan_->kernel_count()};
    for (const graph::aten::OpaqueCall& opaque : opaque_calls_) {
      summary.aten_calls.push_back(recording().program.calls()[opaque.call].name);
    }
    return summary;
  }

  void StartProfile() override { plan_->StartProfile(); }

  std::vector<LaunchTime> TakeProfile() override {
    return WithNamesOfCalls(plan_->TakeProfile(), recording().program, opaque_calls_);
  }

 private:
  const tracer::Recording& recording() const { return aten_->recording(); }

  // The input or buffer that an output is, or is a view of.
  PyObject* Origin(const OutputSource& source, PyObject* const* inputs, const Buffers& buffers) const {
    const bool is_input = source.kind == OutputSource::Kind::kInput || source.kind == OutputSource::Kind::kViewOfInput;
    return is_input ? footprint_.inputs[source.index].Tensor(inputs) : buffers.tensors[source.index].get();
  }

  RunResult DeliverWithViews(PyObject* const* inputs, std::span<const int64_t> symbols, const Buffers& buffers,
                             PyObject** outputs) const {
    const graph::aten::Program& program = recording().program;
    std::vector<Ref> tensors(program.num_tensors());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const TensorId id = recording().outputs[i];
      const TensorId origin = outputs_[i].kind == OutputSource::Kind::kBuffer ? id : BaseOf(program, id);
      tensors[origin.index] = Ref::Borrow(Origin(outputs_[i], inputs, buffers));
    }
    if (views_.Run(tensors, symbols, /*undo_limit=*/0)) {
      const bool undoable = footprint_.written.empty() && !footprint_.draws_random;
      return Checkpoint(footprint_).Fail(undoable);
    }
    for (const TensorId id : recording().outputs) *outputs++ = Py_NewRef(tensors[id.index].get());
    return RunResult::kOk;
  }

  const std::shared_ptr<AtenGraph> aten_;
  const Footprint& footprint_;
  const std::unique_ptr<RunnablePlan> plan_;
  const int device_;
  const Interpreter views_;
  const std::vector<int> version_bumps_;
  const std::vector<OutputSource> outputs_;
  const std::vector<graph::aten::OpaqueCall> opaque_calls_;
  const std::vector<graph::Condition> conditions_;
  const std::vector<graph::aten::Tensor> buffers_;
  std::optional<FrozenWeights> weights_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Variant>> GenerateKernels(const std::shared_ptr<AtenGraph>& aten,
                                                         std::span<const int64_t> hints, NativeOptions options) {
  const tracer::Recording& recording = aten->recording();
  graph::SizeContext sizes(recording.symbols, hints);
  const graph::SizeContext::Scope scope(&sizes);
  absl::StatusOr<PlanRequest> request = RequestFor(recording, hints, options);
  if (!request.ok()) return request.status();
  if (options.freezing && request->device == graph::aten::kCpu)
    request->constant_inputs = ConstantInputs(recording, aten->footprint());
  // A plan holds its writes back, and would lose them if the custom op raised.
  if (aten->footprint().first_external != Footprint::kNever && !aten->footprint().written.empty()) {
    return absl::UnimplementedError("the graph both calls a custom op and writes to its inputs");
  }
  absl::StatusOr<graph::aten::Lowered> lowered = graph::aten::Lower(
      recording.program, recording.outputs, recording.default_dtype,
      aten->footprint().journaled ? graph::aten::External::kRecoverable : graph::aten::External::kLasting);
  if (!lowered.ok()) return lowered.status();
  if (absl::Status views = CheckViewsCanBeRebuilt(recording, *lowered); !views.ok()) return views;

  absl::StatusOr<std::unique_ptr<RunnablePlan>> plan = CompilePlan(lowered->graph, *request);
  if (!plan.ok()) return plan.status();
  const std::vector<int> view_calls = ViewCalls(recording, ViewOutputs(recording, *lowered));
  return WithFirstRunChecked(std::make_unique<NativeGraph>(aten, *std::move(lowered), *std::move(plan), *request,
                                                           view_calls, sizes.conditions()),
                             aten, *request);
}

std::unique_ptr<CompiledGraph> CompileNative(tracer::Recording recording, std::span<const int> cuts,
                                             NativeOptions options) {
  LinkControlFlow(recording, RegionCode::kNative);
  if (recording.needs_gradients || recording.HasMeasurements() || !FitsOneDevice(recording))
    return CompileInPieces(std::move(recording), cuts, options);
  const auto aten = std::make_shared<AtenGraph>(std::move(recording), "");
  absl::StatusOr<std::unique_ptr<CompiledGraph>> native = GenerateForAllSizes(
      aten,
      [options](const auto& graph, std::span<const int64_t> hints) { return GenerateKernels(graph, hints, options); });
  if (native.ok()) return *std::move(native);
  return CompileForAten(aten->recording(), std::string(native.status().message()));
}

}  // namespace dynamo::runtime
