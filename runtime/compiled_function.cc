#include "runtime/compiled_function.h"

#include <array>
#include <cstddef>

#include "runtime/evaluator.h"
#include "runtime/skip_rules.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

struct CompiledFunction {
  PyObject header;
  vectorcallfunc call;
  PyObject* target;
  PyObject* dict;
  PyObject* weak_references;
  Evaluator* evaluator;
};

CompiledFunction& AsCompiled(PyObject* self) { return *reinterpret_cast<CompiledFunction*>(self); }

PyObject* CallTarget(PyObject* self, PyObject* const* arguments, size_t count, PyObject* keywords) {
  const bridge::FrameHookScope hooked(AsCompiled(self).evaluator);
  return PyObject_Vectorcall(AsCompiled(self).target, arguments, count, keywords);
}

int Traverse(PyObject* self, visitproc visit, void* arg) {
  const CompiledFunction& function = AsCompiled(self);
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(function.target);
  Py_VISIT(function.dict);
  if (function.evaluator != nullptr) Py_VISIT(function.evaluator->options().backend.get());
  return 0;
}

void Destroy(PyObject* self) {
  const CompiledFunction& function = AsCompiled(self);
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  if (function.weak_references != nullptr) PyObject_ClearWeakRefs(self);
  Py_XDECREF(function.target);
  Py_XDECREF(function.dict);
  delete function.evaluator;
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* BindToInstance(PyObject* self, PyObject* instance, PyObject* /*type*/) {
  return instance == nullptr || instance == Py_None ? Py_NewRef(self) : PyMethod_New(self, instance);
}

PyObject* Represent(PyObject* self) {
  const Ref original = bridge::GetAttr(self, "__wrapped__");
  return original ? PyUnicode_FromFormat("<compiled %R>", original.get()) : nullptr;
}

// As for a function: pickle stores its name, and `copy` returns it as it is.
PyObject* Reduce(PyObject* self, PyObject* /*unused*/) { return bridge::GetAttr(self, "__qualname__").release(); }

// The Python function that a call of `callable` runs first, or null.
PyObject* FunctionOf(PyObject* callable) {
  if (PyMethod_Check(callable)) callable = PyMethod_GET_FUNCTION(callable);
  return PyFunction_Check(callable) ? callable : nullptr;
}

// Gives a callable that has no frame, such as `torch.sin`, one to compile, with a code object of its own.
Ref Forwarder(PyObject* callable) {
  const Ref globals = Ref::Steal(PyDict_New());
  const Ref code = Ref::Steal(
      Py_CompileString("lambda fn: lambda *args, **kwargs: fn(*args, **kwargs)", "<cdynamo>", Py_eval_input));
  const Ref make = globals && code ? Ref::Steal(PyEval_EvalCode(code.get(), globals.get(), globals.get())) : Ref();
  return bridge::Call(make.get(), {callable});
}

}  // namespace

PyTypeObject* CompiledFunctionType() {
  static std::array<PyMemberDef, 4> members = {{
      {"__vectorcalloffset__", Py_T_PYSSIZET, offsetof(CompiledFunction, call), Py_READONLY, nullptr},
      {"__dictoffset__", Py_T_PYSSIZET, offsetof(CompiledFunction, dict), Py_READONLY, nullptr},
      {"__weaklistoffset__", Py_T_PYSSIZET, offsetof(CompiledFunction, weak_references), Py_READONLY, nullptr},
  }};
  static std::array<PyGetSetDef, 2> getters = {{{"__dict__", PyObject_GenericGetDict, nullptr, nullptr, nullptr}}};
  static std::array<PyMethodDef, 2> methods = {{{"__reduce__", Reduce, METH_NOARGS, nullptr}}};
  static std::array<PyType_Slot, 9> slots = {{
      {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
      {Py_tp_traverse, reinterpret_cast<void*>(Traverse)},
      {Py_tp_dealloc, reinterpret_cast<void*>(Destroy)},
      {Py_tp_descr_get, reinterpret_cast<void*>(BindToInstance)},
      {Py_tp_repr, reinterpret_cast<void*>(Represent)},
      {Py_tp_members, members.data()},
      {Py_tp_getset, getters.data()},
      {Py_tp_methods, methods.data()},
  }};
  static PyType_Spec spec = {.name = "cdynamo.CompiledFunction",
                             .basicsize = sizeof(CompiledFunction),
                             .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                                      Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                             .slots = slots.data()};
  static PyObject* type = nullptr;
  if (type == nullptr) type = PyType_FromSpec(&spec);
  return bridge::AsType(type);
}

Ref NewCompiledFunction(PyObject* callable, CompileOptions options) {
  PyTypeObject* type = CompiledFunctionType();
  if (type == nullptr) return {};
  // A module is called as it is, so that its hooks run and the entries land on its `forward`.
  Ref target = FunctionOf(callable) != nullptr || IsTorchModule(callable) ? Ref::Borrow(callable) : Forwarder(callable);
  Ref self = target ? Ref::Steal(type->tp_alloc(type, 0)) : Ref();
  if (!self) return {};
  const Ref forward = IsTorchModule(callable) ? bridge::GetAttr(callable, "forward") : target;
  bridge::DropException();  // A module with no `forward` says so when it is called.
  PyObject* root = forward ? FunctionOf(forward.get()) : nullptr;
  CompiledFunction& function = AsCompiled(self.get());
  function.call = CallTarget;
  function.evaluator = new Evaluator(std::move(options), root != nullptr ? PyFunction_GET_CODE(root) : nullptr);
  function.target = target.release();
  return PyObject_SetAttrString(self.get(), "__wrapped__", callable) == 0 ? self : Ref();
}

}  // namespace dynamo::runtime
