#include "bridge/torch/autograd.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "bridge/torch/python_api.h"

namespace dynamo::bridge {
namespace {

constexpr const char* kStateAttribute = "cdynamo_state";

// A capsule owns this. The tuples are here only until the node has taken them.
struct NodeState {
  std::shared_ptr<const Derivative> derivative;
  size_t argument_count = 0;
  bool saves = false;
  Ref outputs;
  Ref saved;

  static NodeState* Of(PyObject* capsule) { return static_cast<NodeState*>(PyCapsule_GetPointer(capsule, nullptr)); }
};

std::span<PyObject* const> Items(PyObject* tuple) {
  return {PySequence_Fast_ITEMS(tuple), static_cast<size_t>(PyTuple_GET_SIZE(tuple))};
}

// (context, capsule, arguments...)
PyObject* Forward(PyObject* /*self*/, PyObject* args) {
  PyObject* context = nullptr;
  PyObject* capsule = nullptr;
  const Ref first_two = Ref::Steal(PyTuple_GetSlice(args, 0, 2));
  if (!first_two || PyArg_ParseTuple(first_two.get(), "OO", &context, &capsule) == 0) return nullptr;
  NodeState* state = NodeState::Of(capsule);
  if (state == nullptr) return nullptr;
  const Ref saved = std::move(state->saved);
  Ref outputs = std::move(state->outputs);
  const bool is_set = PyObject_SetAttrString(context, kStateAttribute, capsule) == 0 &&
                      PyObject_SetAttrString(context, "materialize_grads", Py_False) == 0 &&
                      PyObject_SetAttrString(context, "to_save", saved.get()) == 0;
  return is_set ? outputs.release() : nullptr;
}

// (context, tangents...)
PyObject* Backward(PyObject* /*self*/, PyObject* args) {
  static PyObject* const keeps_graph = TorchAttr("_C._autograd._get_current_graph_task_keep_graph");
  PyObject* context = PyTuple_GetItem(args, 0);
  const Ref capsule = GetAttr(context, kStateAttribute);
  NodeState* state = capsule ? NodeState::Of(capsule.get()) : nullptr;
  if (state == nullptr) return nullptr;
  // Like an op that saves nothing, such a node can be run again.
  const Ref saved = state->saves ? GetAttr(context, "saved_tensors") : NewTuple({});
  if (!saved) return nullptr;
  const std::shared_ptr<const Derivative> derivative = state->derivative;
  if (derivative == nullptr) {
    return PyErr_Format(PyExc_RuntimeError, "Trying to backward through the graph a second time");
  }
  std::vector<Ref> gradients(1 + state->argument_count, Ref::Borrow(Py_None));
  if (!derivative->Apply(Items(saved.get()), Items(args).subspan(1), std::span(gradients).subspan(1))) return nullptr;
  if (state->saves && !IsTrue(Call(keeps_graph))) state->derivative = nullptr;
  return NewTuple(std::span<const Ref>(gradients)).release();
}

// The C++ method under `Function.apply`, whose Python part only serves functorch.
Ref NewApply() {
  static PyMethodDef forward = {"forward", Forward, METH_VARARGS, nullptr};
  static PyMethodDef backward = {"backward", Backward, METH_VARARGS, nullptr};
  PyObject* base = TorchAttr("autograd.Function");
  const Ref type = Ref::Steal(PyObject_CallFunction(
      AsObject(Py_TYPE(base)), "s(O){sssNsN}", "CompiledFunction", base, "__module__", "cdynamo", "forward",
      PyCFunction_New(&forward, nullptr), "backward", PyCFunction_New(&backward, nullptr)));
  return GetAttr(Call(AsObject(&PySuper_Type), {base, type.get()}).get(), "apply");
}

}  // namespace

bool RequiresGrad(PyObject* tensor) {
  static PyObject* const name = Intern("requires_grad");
  return IsTrue(Ref::Steal(PyObject_GetAttr(tensor, name)));
}

bool HasSavedTensorHooks() {
  static PyObject* const top_hooks = TorchAttr("_C._autograd._top_saved_tensors_default_hooks");
  const ExceptionStash stash;
  const Ref hooks = Call(top_hooks, {Py_False});
  return hooks && hooks.get() != Py_None;
}

bool DetectsAnomalies() {
  static PyObject* const is_enabled = TorchAttr("is_anomaly_enabled");
  return IsTrue(Call(is_enabled));
}

NoAnomalyDetection::NoAnomalyDetection() {
  if (!DetectsAnomalies()) return;
  checks_nan_ = Call(TorchAttr("is_anomaly_check_nan_enabled"));
  Call(TorchAttr("set_anomaly_enabled"), {Py_False, checks_nan_.get()});
}

NoAnomalyDetection::~NoAnomalyDetection() {
  const ExceptionStash stash;
  if (checks_nan_) Call(TorchAttr("set_anomaly_enabled"), {Py_True, checks_nan_.get()});
}

Ref Gradients(std::span<const Ref> outputs, std::span<const Ref> tangents, std::span<const Ref> inputs,
              bool create_graph) {
  static PyObject* const run = TorchAttr("autograd.Variable._execution_engine.run_backward");
  // The engine would otherwise hand CUDA's nodes to a thread that lacks this one's state.
  static PyObject* const set_threaded = TorchAttr("_C._set_multithreading_enabled");
  static PyObject* const is_threaded = TorchAttr("_C._is_multithreading_enabled");
  const Ref was_threaded = Call(is_threaded);
  Call(set_threaded, {Py_False});
  const absl::Cleanup restore = [&] {
    const ExceptionStash stash;
    Call(set_threaded, {was_threaded.get()});
  };
  return Call(run, {NewTuple(outputs).get(), NewTuple(tangents).get(), /*keep_graph=*/PyBoolean(create_graph),
                    PyBoolean(create_graph), NewTuple(inputs).get(), /*allow_unreachable=*/Py_True,
                    /*accumulate_grad=*/Py_False});
}

Ref AttachNode(std::shared_ptr<const Derivative> derivative, std::span<const Ref> arguments,
               std::span<const Ref> outputs, std::span<const Ref> saved) {
  // Making it runs Python code, during which another thread may get here, so the initialiser must not do that.
  static PyObject* apply = nullptr;
  if (apply == nullptr) apply = NewApply().release();
  if (apply == nullptr) return {};
  auto state = std::make_unique<NodeState>(
      NodeState{std::move(derivative), arguments.size(), !saved.empty(), NewTuple(outputs), NewTuple(saved)});
  if (!state->outputs || !state->saved) return {};
  std::vector<Ref> all = {
      Ref::Steal(PyCapsule_New(state.release(), nullptr, [](PyObject* self) { delete NodeState::Of(self); }))};
  all.insert(all.end(), arguments.begin(), arguments.end());
  const Ref args = NewTuple(std::span<const Ref>(all));
  return args ? Ref::Steal(PyObject_Call(apply, args.get(), nullptr)) : Ref();
}

}  // namespace dynamo::bridge
