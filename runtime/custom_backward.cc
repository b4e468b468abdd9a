#include "runtime/custom_backward.h"

#include <memory>
#include <span>
#include <utility>

#include "bridge/torch/python_api.h"
#include "runtime/compiled_function.h"
#include "runtime/hooks.h"
#include "tracer/recording/compound.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

// `node` is a weak reference, since the node holds this function.
PyObject* ApplyCompiled(PyObject* node, PyObject* gradients) {
  static PyObject* const compiled = NewCompiledFunction(bridge::AsObject(&PyTuple_Type), {}).release();
  const Ref self = bridge::Call(node);
  const Ref method = self ? bridge::GetAttr(bridge::AsObject(Py_TYPE(self.get())), "apply") : Ref();
  const Ref apply = method ? Ref::Steal(PyMethod_New(method.get(), self.get())) : Ref();
  if (!apply) return nullptr;
  if (bridge::CurrentFrameHandler() != nullptr) return PyObject_Call(apply.get(), gradients, nullptr);
  const Stance& stance = TheHooks().stance;
  const bool compiles = compiled != nullptr && stance.kind == Stance::Kind::kDefault && !stance.backend;
  const bridge::FrameHookScope hooked(compiles ? &EvaluatorOf(compiled) : nullptr);
  return PyObject_Call(apply.get(), gradients, nullptr);
}

// The engine looks `apply` up on the node, so an attribute of that name takes the place of the method.
PyObject* AttachAndHook(PyObject* attach, PyObject* tensors) {
  static PyMethodDef apply = {"apply", ApplyCompiled, METH_VARARGS, nullptr};
  static PyTypeObject* const node_type = bridge::AsType(bridge::TorchAttr("autograd.function.BackwardCFunction"));
  Ref results = Ref::Steal(PyObject_Call(attach, tensors, nullptr));
  for (Py_ssize_t k = 0; results && k < PyTuple_Size(results.get()); ++k) {
    const bridge::ExceptionStash stash;
    const Ref node = bridge::GetAttr(PyTuple_GET_ITEM(results.get(), k), "grad_fn");
    if (!node || PyObject_TypeCheck(node.get(), node_type) == 0) continue;
    const Ref weak = Ref::Steal(PyWeakref_NewRef(node.get(), nullptr));
    const Ref function = weak ? Ref::Steal(PyCFunction_New(&apply, weak.get())) : Ref();
    if (function) PyObject_SetAttrString(node.get(), "apply", function.get());
  }
  return results.release();
}

}  // namespace

void CompileCustomBackwards(tracer::Recording& recording) {
  static PyMethodDef attach = {"attach_compiled_backward", AttachAndHook, METH_VARARGS, nullptr};
  for (tracer::PythonCall& call : recording.calls) {
    if (call.compound == nullptr || call.compound->kind != tracer::Compound::Kind::kAutograd) continue;
    Ref function = Ref::Steal(PyCFunction_New(&attach, call.op->function.get()));
    if (!function) return bridge::DropException();
    call.compound = std::make_shared<tracer::Compound>(*call.compound);  // Copies of the recording share the original.
    call.compound->op.function = std::move(function);
    call.op = &call.compound->op;
  }
}

}  // namespace dynamo::runtime
