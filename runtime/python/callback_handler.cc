#include "runtime/python/callback_handler.h"

#include <algorithm>
#include <array>

#include "runtime/dynamo.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using callbacks::CallbackArgs;
using callbacks::CallbackHandler;
using callbacks::Phase;

// A failure travels in Python's error indicator. The first one stays there while later callbacks run.
class PythonCallback final : public callbacks::Callback {
 public:
  explicit PythonCallback(PyObject* function) : function_(Ref::Borrow(function)) {}

  absl::Status Run(const CallbackArgs& args) override {
    Ref earlier = bridge::TakeException();
    const Ref result = Ref::Steal(
        PyObject_CallFunction(function_.get(), "is", static_cast<int>(args.trigger), args.compile_id.c_str()));
    if (earlier) PyErr_SetRaisedException(earlier.release());
    return result ? absl::OkStatus() : absl::AbortedError("a callback raised");
  }

  PyObject* function() const { return function_.get(); }

 private:
  Ref function_;
};

struct HandlerObject {
  PyObject header;
  CallbackHandler* handler;
};

CallbackHandler& HandlerOf(PyObject* self) { return *reinterpret_cast<HandlerObject*>(self)->handler; }

Phase PhaseOf(int at_end) { return at_end != 0 ? Phase::kEnd : Phase::kStart; }

PyObject* FunctionOf(const std::shared_ptr<callbacks::Callback>& callback) {
  const auto* python = dynamic_cast<const PythonCallback*>(callback.get());
  return python != nullptr ? python->function() : nullptr;
}

PyObject* Finish(const absl::Status& status) {
  if (status.ok()) Py_RETURN_NONE;
  if (PyErr_Occurred() == nullptr) PyErr_SetString(PyExc_AssertionError, std::string(status.message()).c_str());
  return nullptr;
}

PyObject* New(PyTypeObject* type, PyObject* arguments, PyObject* /*keywords*/) {
  int of_compiler = 0;
  PyObject* self = PyArg_ParseTuple(arguments, "p", &of_compiler) != 0 ? type->tp_alloc(type, 0) : nullptr;
  if (self != nullptr)
    reinterpret_cast<HandlerObject*>(self)->handler = of_compiler != 0 ? &CompileCallbacks() : new CallbackHandler;
  return self;
}

void Destroy(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  if (&HandlerOf(self) != &CompileCallbacks()) delete &HandlerOf(self);
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* Register(PyObject* self, PyObject* arguments) {
  int at_end = 0;
  PyObject* function = nullptr;
  if (PyArg_ParseTuple(arguments, "pO", &at_end, &function) == 0) return nullptr;
  HandlerOf(self).Register(PhaseOf(at_end), std::make_shared<PythonCallback>(function));
  Py_RETURN_NONE;
}

PyObject* Remove(PyObject* self, PyObject* arguments) {
  int at_end = 0;
  PyObject* function = nullptr;
  if (PyArg_ParseTuple(arguments, "pO", &at_end, &function) == 0) return nullptr;
  const auto known = HandlerOf(self).List(PhaseOf(at_end));
  const auto found = std::ranges::find(known, function, FunctionOf);
  return Finish(found == known.end() ? absl::OkStatus() : HandlerOf(self).Remove(PhaseOf(at_end), **found));
}

PyObject* List(PyObject* self, PyObject* at_end) {
  std::vector<PyObject*> functions;
  const auto known = HandlerOf(self).List(PhaseOf(static_cast<int>(at_end == Py_True)));
  std::ranges::transform(known, std::back_inserter(functions), FunctionOf);
  std::erase(functions, nullptr);
  return bridge::NewTuple(functions).release();
}

PyObject* Clear(PyObject* self, PyObject* /*unused*/) { return Finish(HandlerOf(self).Clear()); }

PyObject* Bracket(PyObject* self, PyObject* arguments) {
  int at_end = 0;
  int trigger = 0;
  const char* compile_id = nullptr;
  if (PyArg_ParseTuple(arguments, "pis", &at_end, &trigger, &compile_id) == 0) return nullptr;
  const CallbackArgs args{static_cast<callbacks::Trigger>(trigger), compile_id};
  return Finish(at_end != 0 ? HandlerOf(self).EndCompilation(args) : HandlerOf(self).BeginCompilation(args));
}

}  // namespace

bool AddCallbackHandler(PyObject* module) {
  static std::array<PyMethodDef, 6> methods = {{
      {"register", Register, METH_VARARGS, nullptr},
      {"remove", Remove, METH_VARARGS, nullptr},
      {"list", List, METH_O, nullptr},
      {"clear", Clear, METH_NOARGS, nullptr},
      {"bracket", Bracket, METH_VARARGS, nullptr},
  }};
  static std::array<PyType_Slot, 4> slots = {{
      {Py_tp_new, reinterpret_cast<void*>(New)},
      {Py_tp_dealloc, reinterpret_cast<void*>(Destroy)},
      {Py_tp_methods, methods.data()},
  }};
  static PyType_Spec spec = {.name = "cdynamo._C.CallbackHandler",
                             .basicsize = sizeof(HandlerObject),
                             .flags = Py_TPFLAGS_DEFAULT,
                             .slots = slots.data()};
  const Ref type = Ref::Steal(PyType_FromSpec(&spec));
  return type && PyModule_AddType(module, bridge::AsType(type.get())) == 0;
}

}  // namespace dynamo::runtime
