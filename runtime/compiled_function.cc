#include "runtime/compiled_function.h"

#include <array>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "runtime/errors.h"
#include "runtime/evaluator.h"
#include "runtime/failure_recording.h"
#include "runtime/hooks.h"
#include "runtime/skip_rules.h"
#include "runtime/wrappers.h"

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

PyObject* CallUnder(Evaluator* evaluator, PyObject* self, PyObject* const* arguments, size_t count,
                    PyObject* keywords) {
  const bridge::FrameHookScope hooked(evaluator);
  PyObject* result = PyObject_Vectorcall(AsCompiled(self).target, arguments, count, keywords);
  ClaimRejectionRecord();
  return result;
}

PyObject* RaiseNothingCompiled(PyObject* self, const char* reason) {
  Raise(Errors().unsupported,
        absl::StrCat(
            "fullgraph=True found no compiled frames in the call of ", bridge::Repr(self), ": ",
            reason != nullptr ? reason : "a generator or a coroutine is traced only from a function that consumes it",
            "."));
  return nullptr;
}

PyObject* CallTarget(PyObject* self, PyObject* const* arguments, size_t count, PyObject* keywords) {
  const Stance& stance = TheHooks().stance;
  Evaluator* evaluator = AsCompiled(self).evaluator;
  if (stance.kind == Stance::Kind::kForceEager) return CallUnder(nullptr, self, arguments, count, keywords);
  if (stance.backend) {
    Policy policy = evaluator->policy();
    policy.options.backend = *stance.backend;
    policy.options.backend_keywords = {};
    Evaluator forced(std::move(policy));
    forced.owner = self;
    return CallUnder(&forced, self, arguments, count, keywords);
  }
  if (!evaluator->policy().options.fullgraph || stance.kind != Stance::Kind::kDefault) {
    return CallUnder(evaluator, self, arguments, count, keywords);
  }
  ThreadTally& tally = ThisThreadsTally();
  const uint64_t served = tally.frames_served;
  tally.last_skip_reason = nullptr;
  Ref result = Ref::Steal(CallUnder(evaluator, self, arguments, count, keywords));
  if (!result || tally.frames_served != served) return result.release();
  result = {};
  return RaiseNothingCompiled(self, tally.last_skip_reason);
}

// As for a tuple, no `tp_clear` is needed. These references never change, so each cycle also passes through something
// mutable, where the collector breaks it.
int Traverse(PyObject* self, visitproc visit, void* arg) {
  const CompiledFunction& function = AsCompiled(self);
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(function.target);
  Py_VISIT(function.dict);
  if (function.evaluator == nullptr) return 0;
  const CompileOptions& options = function.evaluator->policy().options;
  for (const Ref* held : {&options.backend, &options.backend_keywords, &options.verifier, &options.guard_failed,
                          &options.guard_export, &options.guard_filter}) {
    Py_VISIT(held->get());
  }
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

Ref NewCompiledFunction(PyObject* callable, Policy policy) {
  PyTypeObject* type = CompiledFunctionType();
  if (type == nullptr) return {};
  // A module is called as it is, so that its hooks run and the entries land on its `forward`.
  PyObject* plain = PyMethod_Check(callable) ? PyMethod_GET_FUNCTION(callable) : callable;
  const bool direct = PyFunction_Check(plain) || IsTorchModule(callable) || policy.run_only;
  Ref target = direct ? Ref::Borrow(callable) : Forwarder(callable);
  Ref self = target ? Ref::Steal(type->tp_alloc(type, 0)) : Ref();
  if (!self) return {};
  PyObject* root = FunctionBehind(target.get());
  policy.root_code = root != nullptr ? PyFunction_GET_CODE(root) : nullptr;
  CompiledFunction& function = AsCompiled(self.get());
  function.call = CallTarget;
  function.evaluator = new Evaluator(std::move(policy));
  function.evaluator->owner = self.get();
  function.target = target.release();
  return PyObject_SetAttrString(self.get(), "__wrapped__", callable) == 0 ? self : Ref();
}

Evaluator& EvaluatorOf(PyObject* compiled) { return *AsCompiled(compiled).evaluator; }

PyObject* TargetOf(PyObject* compiled) { return AsCompiled(compiled).target; }

}  // namespace dynamo::runtime
