#include "runtime/backends/aten_graph.h"

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "bridge/python/ref.h"
#include "runtime/backends/backends.h"
#include "runtime/backends/checkpoint.h"
#include "runtime/backends/control_flow.h"

namespace dynamo::runtime {
namespace {

tracer::Recording Linked(tracer::Recording recording) {
  LinkControlFlow(recording, RegionCode::kAten);
  return recording;
}

}  // namespace

AtenGraph::AtenGraph(tracer::Recording recording, std::string reason)
    : recording_(Linked(std::move(recording))),
      footprint_(Footprint::Of(recording_)),
      interpreter_(recording_, NeededCalls(recording_)),
      reason_(std::move(reason)) {}

RunResult AtenGraph::RunWith(const Interpreter& interpreter, PyObject* const* inputs, PyObject** outputs) const {
  InputData data;
  if (!footprint_.Locate(inputs, data)) return RunResult::kRerunEagerly;
  Checkpoint checkpoint(footprint_);
  // Any write can fail when its operands overlap.
  if (footprint_.last_fallible >= footprint_.first_write || footprint_.HasOverlap(data)) {
    checkpoint.SaveWrittenInputs(inputs, data);
  }

  std::vector<bridge::Ref> tensors(recording_.program.num_tensors());
  for (size_t i = 0; i < footprint_.inputs.size(); ++i) {
    tensors[recording_.program.inputs()[i].index] = bridge::Ref::Borrow(footprint_.inputs[i].Tensor(inputs));
  }
  if (const std::optional<int> failed = interpreter.Run(tensors, data.symbols, checkpoint.undo_limit())) {
    return checkpoint.Fail(*failed < checkpoint.undo_limit());
  }
  for (const graph::aten::TensorId id : recording_.outputs) *outputs++ = Py_NewRef(tensors[id.index].get());
  return RunResult::kOk;
}

GraphSummary AtenGraph::Summary() const {
  GraphSummary summary{.fallback_reason = reason_};
  for (const int position : NeededCalls(recording_)) {
    summary.aten_calls.push_back(recording_.program.calls()[position].name);
  }
  return summary;
}

std::unique_ptr<CompiledGraph> CompileForAten(tracer::Recording recording, std::string reason) {
  return std::make_unique<AtenGraph>(std::move(recording), std::move(reason));
}

}  // namespace dynamo::runtime
