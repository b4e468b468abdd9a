#include "runtime/disabling.h"

#include <utility>

#include "bridge/python/layout.h"
#include "bridge/python/ref.h"
#include "runtime/skip_rules.h"

namespace dynamo::runtime {
namespace {

thread_local const PyObject* disabled_callee = nullptr;

PyObject* AttributeOf(PyObject* function, PyObject* name) {
  PyObject* attributes = reinterpret_cast<PyFunctionObject*>(function)->func_dict;
  return attributes != nullptr ? PyDict_GetItem(attributes, name) : nullptr;
}

PyObject* PlainFunction(PyObject* callable) {
  if (callable != nullptr && PyMethod_Check(callable)) callable = PyMethod_GET_FUNCTION(callable);
  return callable != nullptr && PyFunction_Check(callable) ? callable : nullptr;
}

}  // namespace

PyObject* RunSkipped(bridge::PendingFrame& frame) {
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
  const bridge::Ref forward = bridge::GetAttr(callable, "forward");
  bridge::DropException();  // A module with no `forward` says so when it is called.
  return PlainFunction(forward.get());
}

}  // namespace dynamo::runtime
