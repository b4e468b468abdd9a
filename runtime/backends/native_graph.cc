// A graph that runs on our own kernels.
#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "bridge/python/ref.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/tensors.h"
#include "bridge/torch/thread_pool.h"
#include "codegen/compile.h"
#include "codegen/cpu/parallel_for.h"
#include "graph/aten/lower.h"
#include "runtime/backends/aten_graph.h"
#include "runtime/backends/aten_host.h"
#include "runtime/backends/backends.h"
#include "runtime/backends/checkpoint.h"
#include "runtime/backends/control_flow.h"
#include "runtime/backends/interpreter.h"
#include "runtime/backends/sized_graph.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using graph::aten::OutputSource;
using graph::aten::TensorId;
using tracer::BaseOf;

// Below this, handing the GIL to a waiting thread and getting it back costs more than it frees.
constexpr double kSecondsWorthReleasingGil = 20e-6;

// Two pools of spinning threads would slow each other.
void ShareTorchThreadPool() {
  static constexpr codegen::cpu::ThreadPool kPool = {bridge::TorchThreadCount, bridge::TorchParallelFor};
  if (bridge::HasTorchThreadPool()) codegen::cpu::SetThreadPool(&kPool);
}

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

// The inputs whose versions a run must advance, each as often as eager would. An op such as `t_` on a view counts too,
// unless it is among the `view_calls` that the run makes for real.
std::vector<int> VersionBumps(const tracer::Recording& recording, const graph::aten::Lowered& lowered,
                              const std::vector<int>& view_calls) {
  std::vector<int> bumps;
  for (const auto& [input, count] : lowered.written_inputs) bumps.insert(bumps.end(), count, input);
  for (int position = 0; position < std::ssize(recording.calls); ++position) {
    const tracer::Operator& op = *recording.calls[position].op;
    if (!op.changes_metadata || op.name.starts_with("resize_")) continue;  // A recorded one keeps the sizes.
    if (std::ranges::binary_search(view_calls, position)) continue;
    bumps.push_back(tracer::InputBehind(recording.program, tracer::Operands(recording.program.calls()[position])[0]));
  }
  std::erase_if(bumps, [&](int input) { return input < 0 || recording.inputs[input].is_inference; });
  return bumps;
}

class NativeGraph final : public Variant {
 public:
  NativeGraph(std::shared_ptr<AtenGraph> aten, graph::aten::Lowered lowered, std::unique_ptr<codegen::Plan> plan,
              const std::vector<int>& view_calls, std::span<const graph::Condition> conditions)
      : aten_(std::move(aten)),
        footprint_(aten_->footprint()),
        plan_(std::move(plan)),
        release_gil_(plan_->estimated_seconds() > kSecondsWorthReleasingGil),
        views_(recording(), view_calls),
        version_bumps_(VersionBumps(recording(), lowered, view_calls)),
        outputs_(std::move(lowered.outputs)),
        opaque_calls_(std::move(lowered.opaque_calls)),
        conditions_(conditions.begin(), conditions.end()) {
    for (const graph::Output& output : lowered.graph.outputs()) {
      const graph::TensorType& type = lowered.graph.type(output.value);
      buffers_.push_back({.scalar_type = static_cast<int>(type.dtype),
                          .sizes = type.sizes,
                          .strides = output.strides,
                          .bytes = graph::StorageExtent(type.sizes, output.strides) * ByteSize(type.dtype)});
    }
  }

  RunResult Run(PyObject* const* inputs, PyObject** outputs) override {
    InputData input_data;
    if (!footprint_.Locate(inputs, input_data)) return RunResult::kRerunEagerly;
    if (footprint_.HasOverlap(input_data)) return aten_->Run(inputs, outputs);

    const std::span<const int64_t> symbols = input_data.symbols;
    Checkpoint checkpoint(footprint_);
    Tensors buffers;
    absl::InlinedVector<void*, 4> buffer_data;
    for (const Buffer& buffer : buffers_) {
      buffers.push_back(bridge::NewTensor(buffer.scalar_type, tracer::Constants(buffer.sizes, symbols),
                                          tracer::Constants(buffer.strides, symbols)));
      if (!buffers.back()) return checkpoint.Fail(/*undoable=*/true);
      buffer_data.push_back(
          bridge::ReadableData(buffers.back().get(), Evaluate(buffer.bytes, symbols)).value_or(nullptr));
    }

    AtenHost host(recording(), opaque_calls_, symbols);
    const codegen::RunStatus status = host.Run(*plan_, input_data.addresses, buffer_data, release_gil_);
    if (status != codegen::RunStatus::kOk) {
      if (status != codegen::RunStatus::kHostFailed) PyErr_SetString(PyExc_RuntimeError, "a compiled kernel failed");
      return checkpoint.Fail(!host.made_external_call() || footprint_.journaled);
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

  GraphSummary Summary() const override {
    GraphSummary summary{.generated_kernels = plan_->kernel_count()};
    for (const graph::aten::OpaqueCall& opaque : opaque_calls_) {
      summary.aten_calls.push_back(recording().program.calls()[opaque.call].name);
    }
    return summary;
  }

  void StartProfile() override { plan_->SetProfiling(true); }

  std::vector<LaunchTime> TakeProfile() override {
    std::vector<LaunchTime> times;
    for (codegen::LaunchProfile& launch : plan_->Profile()) {
      times.push_back({std::move(launch.description), launch.is_host_call, launch.seconds});
    }
    plan_->SetProfiling(false);
    return times;
  }

 private:
  using Tensors = absl::InlinedVector<Ref, 4>;

  struct Buffer {
    int scalar_type = 0;
    graph::Sizes sizes;
    graph::Sizes strides;
    graph::Size bytes;
  };

  const tracer::Recording& recording() const { return aten_->recording(); }

  // The input or buffer that an output is, or is a view of.
  PyObject* Origin(const OutputSource& source, PyObject* const* inputs, const Tensors& buffers) const {
    const bool is_input = source.kind == OutputSource::Kind::kInput || source.kind == OutputSource::Kind::kViewOfInput;
    return is_input ? footprint_.inputs[source.index].Tensor(inputs) : buffers[source.index].get();
  }

  RunResult DeliverWithViews(PyObject* const* inputs, std::span<const int64_t> symbols, const Tensors& buffers,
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
  const std::unique_ptr<codegen::Plan> plan_;
  const bool release_gil_;
  const Interpreter views_;
  const std::vector<int> version_bumps_;
  const std::vector<OutputSource> outputs_;
  const std::vector<graph::aten::OpaqueCall> opaque_calls_;
  const std::vector<graph::Condition> conditions_;
  std::vector<Buffer> buffers_;
};

absl::StatusOr<std::unique_ptr<Variant>> Generate(const std::shared_ptr<AtenGraph>& aten,
                                                  std::span<const int64_t> hints) {
  const tracer::Recording& recording = aten->recording();
  graph::SizeContext sizes(recording.symbols, hints);
  const graph::SizeContext::Scope scope(&sizes);
  if (recording.needs_gradients) return absl::UnimplementedError("the graph needs gradients");
  // A plan holds its writes back, and would lose them if the custom op raised.
  if (aten->footprint().first_external != Footprint::kNever && !aten->footprint().written.empty()) {
    return absl::UnimplementedError("the graph both calls a custom op and writes to its inputs");
  }
  absl::StatusOr<graph::aten::Lowered> lowered = graph::aten::Lower(
      recording.program, recording.outputs, recording.default_dtype,
      aten->footprint().journaled ? graph::aten::External::kRecoverable : graph::aten::External::kLasting);
  if (!lowered.ok()) return lowered.status();
  if (absl::Status views = CheckViewsCanBeRebuilt(recording, *lowered); !views.ok()) return views;

  ShareTorchThreadPool();
  PyThreadState* thread = PyEval_SaveThread();
  absl::StatusOr<std::unique_ptr<codegen::Plan>> plan =
      codegen::Compile(lowered->graph, {.symbols = recording.symbols, .hints = {hints.begin(), hints.end()}});
  PyEval_RestoreThread(thread);
  if (!plan.ok()) return plan.status();
  const std::vector<int> view_calls = ViewCalls(recording, ViewOutputs(recording, *lowered));
  return std::make_unique<NativeGraph>(aten, *std::move(lowered), *std::move(plan), view_calls, sizes.conditions());
}

}  // namespace

std::unique_ptr<CompiledGraph> CompileNative(tracer::Recording recording) {
  LinkControlFlow(recording, RegionCode::kNative);
  const auto aten = std::make_shared<AtenGraph>(std::move(recording), "");
  absl::StatusOr<std::unique_ptr<CompiledGraph>> native = GenerateForAllSizes(aten, Generate);
  if (native.ok()) return *std::move(native);
  return CompileForAten(aten->recording(), std::string(native.status().message()));
}

}  // namespace dynamo::runtime
