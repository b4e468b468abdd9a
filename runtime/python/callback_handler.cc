#include "runtime/python/callback_handler.h"

#include <array>

#include "runtime/dynamo.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using callbacks::CallbackArgs;
using callbacks::CallbackHandler;
using callbacks::Phase;

// Two lists that Python code may change as it likes, and the function that runs one of them.
class PythonCallbacks final : public callbacks::CallbackHost {
 public:
  PythonCallbacks(PyObject* start, PyObject* end, PyObject* run)
      : start_(Ref::Borrow(start)), end_(Ref::Borrow(end)), run_(Ref::Borrow(run)) {}

  // A failure travels in Python's error indicator. The first one stays there while later callbacks run.
  absl::Status Run(Phase phase, const CallbackArgs& args) override {
    PyObject* list = phase == Phase::kStart ? start_.get() : end_.get();
    if (PyList_GET_SIZE(list) == 0) return absl::OkStatus();
    Ref earlier = bridge::TakeException();
    const Ref result = Ref::Steal(
        PyObject_CallFunction(run_.get(), "Ois", list, static_cast<int>(args.trigger), args.compile_id.c_str()));
    if (earlier) PyErr_SetRaisedException(earlier.release());
    return result ? absl::OkStatus() : absl::AbortedError("a callback raised");
  }

  void Clear() override {
    for (PyObject* list : {start_.get(), end_.get()}) PyList_SetSlice(list, 0, PY_SSIZE_T_MAX, nullptr);
  }

  void Block(absl::FunctionRef<void()> wait) override {
    PyThreadState* thread = PyEval_SaveThread();
    wait();
    PyEval_RestoreThread(thread);
  }

  int Traverse(visitproc visit, void* arg) const {
    for (const Ref* held : {&start_, &end_, &run_}) Py_VISIT(held->get());
    return 0;
  }

 private:
  Ref start_;
  Ref end_;
  Ref run_;
};

struct HandlerObject {
  PyObject header;
  CallbackHandler* handler;
  const PythonCallbacks* own_host;  // Null for the compiler's handler, which outlives this object.
};

CallbackHandler& HandlerOf(PyObject* self) { return *reinterpret_cast<HandlerObject*>(self)->handler; }

PyObject* Finish(const absl::Status& status) {
  if (status.ok()) Py_RETURN_NONE;
  if (PyErr_Occurred() == nullptr) PyErr_SetString(PyExc_AssertionError, std::string(status.message()).c_str());
  return nullptr;
}

PyObject* New(PyTypeObject* type, PyObject* arguments, PyObject* /*keywords*/) {
  int of_compiler = 0;
  PyObject* start = nullptr;
  PyObject* end = nullptr;
  PyObject* run = nullptr;
  if (PyArg_ParseTuple(arguments, "pO!O!O", &of_compiler, &PyList_Type, &start, &PyList_Type, &end, &run) == 0)
    return nullptr;
  PyObject* self = type->tp_alloc(type, 0);
  if (self == nullptr) return nullptr;
  auto& object = *reinterpret_cast<HandlerObject*>(self);
  const auto host = std::make_shared<PythonCallbacks>(start, end, run);
  object.handler = of_compiler != 0 ? &CompileCallbacks() : new CallbackHandler;
  object.handler->SetHost(host);
  object.own_host = of_compiler != 0 ? nullptr : host.get();
  return self;
}

// The collector breaks a cycle by emptying the lists.
int Traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  const PythonCallbacks* host = reinterpret_cast<HandlerObject*>(self)->own_host;
  return host != nullptr ? host->Traverse(visit, arg) : 0;
}

void Destroy(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  if (&HandlerOf(self) != &CompileCallbacks()) delete &HandlerOf(self);
  type->tp_free(self);
  Py_DECREF(type);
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
  static std::array<PyMethodDef, 3> methods = {{
      {"clear", Clear, METH_NOARGS, nullptr},
      {"bracket", Bracket, METH_VARARGS, nullptr},
  }};
  static std::array<PyType_Slot, 5> slots = {{
      {Py_tp_new, reinterpret_cast<void*>(New)},
      {Py_tp_traverse, reinterpret_cast<void*>(Traverse)},
      {Py_tp_dealloc, reinterpret_cast<void*>(Destroy)},
      {Py_tp_methods, methods.data()},
  }};
  static PyType_Spec spec = {.name = "cdynamo._C.CallbackHandler",
                             .basicsize = sizeof(HandlerObject),
                             .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
                             .slots = slots.data()};
  const Ref type = Ref::Steal(PyType_FromSpec(&spec));
  return type && PyModule_AddType(module, bridge::AsType(type.get())) == 0;
}

}  // namespace dynamo::runtime
