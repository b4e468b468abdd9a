#include "runtime/backends/verified_graph.h"

#include <utility>
#include <vector>

#include "runtime/backends/backends.h"
#include "runtime/backends/checkpoint.h"
#include "runtime/backends/footprint.h"
#include "runtime/backends/fx_module.h"
#include "runtime/backends/journal.h"
#include "tracer/recording/compound.h"

namespace dynamo::runtime {
namespace {

using bridge::NewTuple;
using bridge::Ref;

// What is kept until a run has passed.
struct Reference {
  Reference(const tracer::Recording& original, PyObject* verifier)
      : recording(original),
        footprint(Footprint::Of(recording)),
        passed_through(PassedThrough(recording)),
        module(BuildBackendModule(recording, Py_None)),
        verifier(Ref::Borrow(verifier)) {}

  Ref BeginCheck(PyObject* const* inputs) const {
    std::vector<Ref> written;
    written.reserve(footprint.written.size());
    for (const int position : footprint.written) written.push_back(bridge::NewInt(footprint.inputs[position].passed));
    std::vector<Ref> custom_ops;
    std::vector<Ref> autograd_calls;
    for (const tracer::PythonCall& call : recording.calls) {
      const bool for_autograd = call.compound != nullptr && call.compound->kind == tracer::Compound::Kind::kAutograd;
      if (for_autograd || call.op->is_custom) (for_autograd ? autograd_calls : custom_ops).push_back(call.op->overload);
    }
    return bridge::Call(verifier.get(),
                        {module.get(), NewTuple(FxArguments(recording, inputs)).get(), NewTuple(written).get(),
                         NewTuple(custom_ops).get(), NewTuple(autograd_calls).get()});
  }

  const tracer::Recording recording;
  const Footprint footprint;
  const std::vector<int> passed_through;
  const Ref module;
  const Ref verifier;
};

class VerifiedGraph final : public CompiledGraph {
 public:
  VerifiedGraph(std::unique_ptr<CompiledGraph> graph, std::shared_ptr<const Reference> reference)
      : graph_(std::move(graph)), reference_(std::move(reference)) {}

  RunResult Run(PyObject* const* inputs, PyObject** outputs) override {
    return reference_ == nullptr ? graph_->Run(inputs, outputs)
                                 : RunAndCheck(*std::shared_ptr(reference_), inputs, outputs);
  }

  GraphSummary Summary() const override { return graph_->Summary(); }
  void StartProfile() override { graph_->StartProfile(); }
  std::vector<LaunchTime> TakeProfile() override { return graph_->TakeProfile(); }

 private:
  RunResult RunAndCheck(const Reference& reference, PyObject* const* inputs, PyObject** outputs) {
    InputData data;
    // With overlap the run goes through ATen, and would show nothing about the compiled code.
    if (!reference.footprint.Locate(inputs, data) || reference.footprint.HasOverlap(data))
      return graph_->Run(inputs, outputs);
    const Ref check = reference.BeginCheck(inputs);
    const Ref tap = bridge::GetAttr(check.get(), "call_custom_op");
    if (!tap) return RunResult::kRaised;
    Checkpoint checkpoint(reference.footprint);
    checkpoint.SaveWrittenInputs(inputs, data);
    {
      const CustomCallTap tapped(tap.get(), reference.recording);
      if (const RunResult result = graph_->Run(inputs, outputs); result != RunResult::kOk) return result;
    }
    std::vector<PyObject*> computed;
    for (size_t i = 0; i < reference.passed_through.size(); ++i) {
      if (reference.passed_through[i] < 0) computed.push_back(outputs[i]);
    }
    if (bridge::CallMethod(check.get(), "finish", {NewTuple(computed).get()})) {
      reference_ = nullptr;
      return RunResult::kOk;
    }
    for (size_t i = 0; i < reference.passed_through.size(); ++i) Py_CLEAR(outputs[i]);
    checkpoint.Restore();
    return RunResult::kRaised;
  }

  const std::unique_ptr<CompiledGraph> graph_;
  std::shared_ptr<const Reference> reference_;  // Shared with the runs that other threads are checking.
};

}  // namespace

std::unique_ptr<CompiledGraph> CompileVerified(
    tracer::Recording recording, PyObject* verifier,
    absl::FunctionRef<std::unique_ptr<CompiledGraph>(tracer::Recording)> compile) {
  if (recording.call_count == 0) return compile(std::move(recording));
  auto reference = std::make_shared<const Reference>(recording, verifier);
  std::unique_ptr<CompiledGraph> graph = reference->module ? compile(std::move(recording)) : nullptr;
  if (graph == nullptr || !graph->Summary().fallback_reason.empty()) return graph;
  return std::make_unique<VerifiedGraph>(std::move(graph), std::move(reference));
}

}  // namespace dynamo::runtime
