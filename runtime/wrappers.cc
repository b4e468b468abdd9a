#include "runtime/wrappers.h"

#include <string>
#include <utility>

#include "bridge/python/layout.h"
#include "bridge/python/ref.h"
#include "runtime/skip_rules.h"
#include "tracer/directives.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

thread_local const PyObject* disabled_callee = nullptr;

PyObject* AttributeOf(PyObject* function, PyObject* name) {
  PyObject* attributes = reinterpret_cast<PyFunctionObject*>(function)->func_dict;
  return attributes != nullptr ? PyDict_GetItem(attributes, name) : nullptr;
}

// Null for a wrapper that `torch.compile` or a `disable` made, whose own frame must never be compiled.
PyObject* PlainFunction(PyObject* callable) {
  static PyObject* const disabled_key = bridge::Intern("_torchdynamo_disable_recursive");
  if (callable != nullptr && PyMethod_Check(callable)) callable = PyMethod_GET_FUNCTION(callable);
  if (callable == nullptr || !PyFunction_Check(callable)) return nullptr;
  const bool is_wrapper =
      tracer::TorchCompileOriginal(callable) != nullptr || AttributeOf(callable, disabled_key) != nullptr;
  return is_wrapper ? nullptr : callable;
}

// PyTorch's own ops, such as an eager `cond`, need its compiler. Its modules only pass the user's call on.
bool CallerNeedsTorchCompiler() {
  PyObject* globals = PyEval_GetGlobals();
  PyObject* name = globals != nullptr ? PyDict_GetItemString(globals, "__name__") : nullptr;
  const std::string module = name != nullptr ? bridge::Str(name) : "";
  return module.starts_with("torch.") && !module.starts_with("torch.nn.modules.") &&
         module != "torch._dynamo.eval_frame";
}

// The wrapper's parameters are `*args` and `**kwargs`.
PyObject* CallInstead(bridge::PendingFrame& frame, PyObject* original) {
  const Ref held[] = {Ref::Borrow(original), Ref::Borrow(frame.arguments()[0]), Ref::Borrow(frame.arguments()[1])};
  frame.Discard();
  return PyObject_Call(original, held[1].get(), held[2].get());
}

}  // namespace

PyObject* RunSkipped(bridge::PendingFrame& frame) {
  constexpr int kForwards = CO_VARARGS | CO_VARKEYWORDS;
  if ((frame.code()->co_flags & kForwards) == kForwards && frame.arguments().size() == 2) {
    PyObject* original = tracer::TorchCompileOriginal(frame.function());
    if (original != nullptr) {
      if (!CallerNeedsTorchCompiler()) return CallInstead(frame, original);
      const bridge::FrameHookScope unhooked(nullptr);  // PyTorch would put our hook back after we have removed it.
      return frame.Run();
    }
  }
  static PyObject* const recursive_key = bridge::Intern("_torchdynamo_disable_recursive");
  static PyObject* const callee_key = bridge::Intern("_torchdynamo_orig_callable");
  PyObject* recursive = AttributeOf(frame.function(), recursive_key);
  if (recursive == nullptr) return frame.Run();
  if (recursive == Py_True) {
    const bridge::FrameHookScope unhooked(nullptr);
    return frame.Run();
  }
  PyObject* callee = AttributeOf(frame.function(), callee_key);
  const PyObject* outer = std::exchange(disabled_callee, callee != nullptr ? FunctionBehind(callee) : nullptr);
  PyObject* result = frame.Run();
  disabled_callee = outer;
  return result;
}

bool TakeDisabledCall(PyObject* function) {
  if (function != disabled_callee) return false;
  disabled_callee = nullptr;
  return true;
}

PyObject* FunctionBehind(PyObject* callable) {
  static PyObject* const call = bridge::Intern("__call__");
  if (PyObject* function = PlainFunction(callable)) return function;
  if (!IsTorchModule(callable)) return PlainFunction(bridge::LookupInType(Py_TYPE(callable), call));
  const bridge::FrameHookScope unhooked(nullptr);
  const Ref forward = bridge::GetAttr(callable, "forward");
  bridge::DropException();  // A module with no `forward` says so when it is called.
  return PlainFunction(forward.get());
}

}  // namespace dynamo::runtime
