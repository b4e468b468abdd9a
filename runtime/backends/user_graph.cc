// A graph that a backend of the user's choosing has compiled from FX.
#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "bridge/python/ref.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/random_state.h"
#include "bridge/torch/torch.h"
#include "runtime/backends/aten_call.h"
#include "runtime/backends/aten_graph.h"
#include "runtime/backends/backends.h"
#include "runtime/backends/checkpoint.h"
#include "runtime/backends/control_flow.h"
#include "runtime/backends/fx_module.h"
#include "tracer/recording/compound.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using graph::aten::TensorId;

// Making a FakeTensorMode imports PyTorch's own compiler, so this is None unless something else has done that.
Ref FakeModeForBackend() {
  if (PyDict_GetItemString(PyImport_GetModuleDict(), "torch._dynamo") == nullptr) return Ref::Borrow(Py_None);
  return bridge::Call(bridge::Import("torch._subclasses.fake_tensor", "FakeTensorMode").get());
}

// Linking takes the regions out of a compound call, which copies of a recording share.
void UnshareRegions(tracer::Recording& recording) {
  for (tracer::PythonCall& call : recording.calls) {
    if (call.compound == nullptr || call.compound->op.function) continue;
    call.compound = std::make_shared<tracer::Compound>(*call.compound);
    call.op = &call.compound->op;
    for (tracer::Region& region : call.compound->regions) UnshareRegions(region.recording);
  }
}

class UserGraph final : public CompiledGraph {
 public:
  explicit UserGraph(tracer::Recording recording)
      : aten_(std::move(recording), ""),
        passed_through_(PassedThrough(aten_.recording())),
        computed_count_(std::ranges::count(passed_through_, -1)) {}

  // False, with the Python error set, on failure.
  bool Compile(PyObject* backend, absl::Span<PyObject* const> examples, PyObject* kwargs) {
    const Ref fake_mode = FakeModeForBackend();
    const Ref module = fake_mode ? BuildBackendModule(aten_.recording(), fake_mode.get()) : Ref();
    const Ref example_tuple = module ? bridge::NewTuple(FxArguments(aten_.recording(), examples.data())) : Ref();
    const Ref example_list = example_tuple ? Ref::Steal(PySequence_List(example_tuple.get())) : Ref();
    const Ref args = bridge::NewTuple({module.get(), example_list.get()});
    if (!args) return false;

    // A backend may try the module on the examples, which are the caller's own tensors.
    const bridge::RandomState random_state = bridge::RandomState::Capture();
    Checkpoint checkpoint(aten_.footprint());
    if (InputData data; aten_.footprint().Locate(examples.data(), data))
      checkpoint.SaveWrittenInputs(examples.data(), data);
    {
      const bridge::ModeRestorer modes;
      bridge::SetGradEnabled(aten_.recording().grad_enabled);
      const bridge::NoAutocast no_autocast;
      callable_ = Ref::Steal(PyObject_Call(backend, args.get(), kwargs));
    }
    checkpoint.Restore();
    random_state.Restore();
    if (!callable_) return false;
    if (PyCallable_Check(callable_.get()) != 0) return true;
    PyErr_Format(PyExc_TypeError, "the backend returned a %s, which is not callable",
                 Py_TYPE(callable_.get())->tp_name);
    return false;
  }

  RunResult Run(PyObject* const* inputs, PyObject** outputs) override {
    const Footprint& footprint = aten_.footprint();
    InputData data;
    if (!footprint.Locate(inputs, data)) return RunResult::kRerunEagerly;
    // The backend saw examples that may not have overlapped.
    if (footprint.HasOverlap(data)) return aten_.Run(inputs, outputs);
    const bool undoable =
        footprint.last_fallible >= 0 && (footprint.first_external == Footprint::kNever || footprint.journaled);
    Checkpoint checkpoint(footprint);
    checkpoint.WatchCustomOps(aten_.recording());
    // There is no telling how far a failed run got, nor in what order the backend makes the calls.
    if (undoable) checkpoint.SaveWrittenInputs(inputs, data);

    const Ref returned = Invoke(inputs);
    if (!returned) return checkpoint.Fail(undoable);
    const Ref results = Ref::Steal(PySequence_Tuple(returned.get()));
    if (!results || bridge::IsTensor(returned.get()) || PyTuple_GET_SIZE(results.get()) != computed_count_) {
      PyErr_Format(PyExc_TypeError, "the backend's callable must return a sequence of %zd values", computed_count_);
      return RunResult::kRaised;
    }
    for (Py_ssize_t next = 0; const int input : passed_through_) {
      *outputs++ = Py_NewRef(input >= 0 ? inputs[input] : PyTuple_GET_ITEM(results.get(), next++));
    }
    return RunResult::kOk;
  }

  GraphSummary Summary() const override { return {}; }

 private:
  Ref Invoke(PyObject* const* inputs) const {
    const ReplayScope scope;
    const std::vector<PyObject*> arguments = FxArguments(aten_.recording(), inputs);
    return Ref::Steal(PyObject_Vectorcall(callable_.get(), arguments.data(), arguments.size(), nullptr));
  }

  AtenGraph aten_;
  // For each output, the input that it is, or -1. Those bypass the backend, which need not keep their identity.
  std::vector<int> passed_through_;
  Py_ssize_t computed_count_ = 0;
  Ref callable_;
};

}  // namespace

std::vector<int> PassedThrough(const tracer::Recording& recording) {
  const Footprint footprint = Footprint::Of(recording);
  const std::span<const TensorId> inputs = recording.program.inputs();
  std::vector<int> positions;
  for (const TensorId id : recording.outputs) {
    const auto input = std::ranges::find(inputs, id);
    positions.push_back(input != inputs.end() ? footprint.inputs[input - inputs.begin()].passed : -1);
  }
  return positions;
}

Ref BuildBackendModule(const tracer::Recording& recording, PyObject* fake_mode) {
  std::vector<TensorId> outputs;
  std::ranges::copy_if(recording.outputs, std::back_inserter(outputs),
                       [&](TensorId id) { return std::ranges::count(recording.program.inputs(), id) == 0; });
  tracer::Recording linked = recording;
  UnshareRegions(linked);
  LinkControlFlow(linked, RegionCode::kAten);
  return BuildFxModule(linked, outputs, fake_mode);
}

std::unique_ptr<CompiledGraph> CompileWithUserBackend(tracer::Recording recording, PyObject* backend,
                                                      absl::Span<PyObject* const> example_inputs, PyObject* kwargs) {
  auto graph = std::make_unique<UserGraph>(std::move(recording));
  if (!graph->Compile(backend, example_inputs, kwargs)) return nullptr;
  return graph;
}

}  // namespace dynamo::runtime
