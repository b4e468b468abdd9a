#include "tracer/recording/dispatch_scope.h"

#include <utility>

#include "bridge/torch/modes.h"

namespace dynamo::tracer {
namespace {

using bridge::Call;
using bridge::Ref;
using bridge::TorchAttr;

// Python can keep these objects longer than their owners live, in a traceback say, so owners clear `target`.
template <typename Target>
struct Forwarder {
  PyObject base;
  Target* target;
  unsigned long thread;
};
using ModeObject = Forwarder<const DispatchHandler::Callback>;
using PatternObject = Forwarder<std::optional<std::string>>;

template <typename Object>
Object* As(PyObject* object) {
  return reinterpret_cast<Object*>(object);
}

template <typename Object>
PyObject* NewType(const char* name, PyMethodDef* methods) {
  PyType_Slot slots[] = {{Py_tp_methods, methods}, {0, nullptr}};
  PyType_Spec spec = {name, sizeof(Object), 0, Py_TPFLAGS_DEFAULT, slots};
  return PyType_FromSpec(&spec);
}

template <typename Target>
Ref NewForwarder(PyObject* type, Target* target) {
  Ref object = Call(type);
  if (object) {
    As<Forwarder<Target>>(object.get())->target = target;
    As<Forwarder<Target>>(object.get())->thread = PyThread_get_thread_ident();
  }
  return object;
}

PyObject* TorchDispatch(PyObject* self, PyObject* call) {
  PyObject* overload = nullptr;
  PyObject* types = nullptr;
  PyObject* args = nullptr;
  PyObject* kwargs = Py_None;
  if (PyArg_ParseTuple(call, "OOO!|O", &overload, &types, &PyTuple_Type, &args, &kwargs) == 0) return nullptr;
  const DispatchHandler::Callback* callback = As<ModeObject>(self)->target;
  if (callback == nullptr) return PyErr_Format(PyExc_RuntimeError, "the recording has ended");
  return (*callback)(overload, args, PyDict_Check(kwargs) ? kwargs : nullptr).release();
}

// The warnings module asks a filter's pattern whether it matches a message. Ours matches all of its own thread's.
PyObject* MatchWarning(PyObject* self, PyObject* message) {
  const PatternObject* pattern = As<PatternObject>(self);
  if (pattern->target == nullptr || pattern->thread != PyThread_get_thread_ident()) Py_RETURN_FALSE;
  if (!pattern->target->has_value()) *pattern->target = bridge::Str(message);
  Py_RETURN_TRUE;
}

PyObject* ModeType() {
  static PyMethodDef methods[] = {{"__torch_dispatch__", TorchDispatch, METH_VARARGS, nullptr}, {}};
  static PyObject* const type = NewType<ModeObject>("cdynamo.RecordingMode", methods);
  return type;
}

PyObject* PatternType() {
  static PyMethodDef methods[] = {{"match", MatchWarning, METH_O, nullptr}, {}};
  static PyObject* const type = NewType<PatternObject>("cdynamo.WarningPattern", methods);
  return type;
}

struct Settings {
  PyObject* defer_hooks = TorchAttr("_C._autograd._saved_tensors_hooks_set_tracing");  // Returns the old value.
  PyObject* get_autocast_cache = TorchAttr("_C.is_autocast_cache_enabled");
  PyObject* set_autocast_cache = TorchAttr("_C.set_autocast_cache_enabled");
  PyObject* get_warn_always = TorchAttr("_C._get_warnAlways");
  PyObject* set_warn_always = TorchAttr("_C._set_warnAlways");
};

const Settings& TorchSettings() {
  static const Settings settings;
  return settings;
}

}  // namespace

DispatchHandler::DispatchHandler(Callback callback)
    : callback_(std::move(callback)), mode_(NewForwarder<const Callback>(ModeType(), &callback_)) {}

DispatchHandler::~DispatchHandler() {
  if (mode_) As<ModeObject>(mode_.get())->target = nullptr;
}

Ref DispatchHandler::Intercept(const std::function<Ref()>& body) const {
  static PyObject* const push = TorchAttr("_C._push_on_torch_dispatch_stack");
  static PyObject* const pop = TorchAttr("_C._pop_torch_dispatch_stack");
  if (!mode_) return Ref::Steal(PyErr_NoMemory());
  if (!Call(push, {mode_.get()})) return {};
  Ref result = body();
  const bridge::ExceptionStash stash;
  Call(pop, {Py_None});
  return result;
}

QuietScope::QuietScope(bool in_inference_mode) {
  const bridge::ExceptionStash stash;
  const Settings& settings = TorchSettings();
  if (in_inference_mode) {
    no_inference_.emplace(TorchAttr("_C._InferenceMode"), std::initializer_list<PyObject*>{Py_False});
    bridge::SetGradEnabled(false);
  }
  hooks_were_deferred_ = Call(settings.defer_hooks, {Py_True});
  autocast_was_caching_ = Call(settings.get_autocast_cache);
  Call(settings.set_autocast_cache, {Py_False});
  // Otherwise a warning that PyTorch gives once per process would be spent here.
  was_warning_always_ = Call(settings.get_warn_always);
  Call(settings.set_warn_always, {Py_True});

  static PyObject* const ignore = bridge::Intern("ignore");
  filters_ = bridge::GetAttr(PyDict_GetItemString(PyImport_GetModuleDict(), "warnings"), "filters");
  filter_ = bridge::NewTuple(
      {ignore, NewForwarder(PatternType(), &warning_).get(), PyExc_Warning, Py_None, bridge::NewInt(0).get()});
  if (filters_ && filter_) PyList_Insert(filters_.get(), 0, filter_.get());
}

QuietScope::~QuietScope() {
  const bridge::ExceptionStash stash;
  const Settings& settings = TorchSettings();
  Call(settings.set_warn_always, {was_warning_always_.get()});
  Call(settings.set_autocast_cache, {autocast_was_caching_.get()});
  Call(settings.defer_hooks, {hooks_were_deferred_.get()});
  if (!filter_) return;
  As<PatternObject>(PyTuple_GET_ITEM(filter_.get(), 1))->target = nullptr;
  bridge::CallMethod(filters_.get(), "remove", {filter_.get()});
}

}  // namespace dynamo::tracer
