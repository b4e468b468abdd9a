// `cdynamo._C.frames`: compiled callables, settings, stances and hooks.
#include <Python.h>

#include <array>
#include <chrono>
#include <string_view>

#include "runtime/capture/entry_view.h"
#include "runtime/capture_listener.h"
#include "runtime/compile_lock.h"
#include "runtime/compiled_function.h"
#include "runtime/frame_callback.h"
#include "runtime/hooks.h"
#include "runtime/python/binding.h"
#include "runtime/settings.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

PyObject* NewOptions(PyObject* /*module*/, PyObject* arguments) {
  int fullgraph = 0;
  const char* name = nullptr;
  int limit = 0;
  long long region = 0;
  PyObject* backend = nullptr;
  PyObject* keywords = nullptr;
  PyObject* failed = nullptr;
  PyObject* exported = nullptr;
  PyObject* filter = nullptr;
  PyObject* listener = nullptr;
  PyObject* verifier = Py_None;
  PyObject* dynamic = Py_None;
  int cuda_graphs = 0;
  int freezing = 0;
  int autotune = 0;
  if (PyArg_ParseTuple(arguments, "pOO!siLOOOO|OOppp", &fullgraph, &backend, &PyDict_Type, &keywords, &name, &limit,
                       &region, &failed, &exported, &filter, &listener, &verifier, &dynamic, &cuda_graphs, &freezing,
                       &autotune) == 0) {
    return nullptr;
  }
  auto options = std::make_shared<CompileOptions>(
      CompileOptions{.fullgraph = fullgraph != 0,
                     .backend = OrNull(backend),
                     .backend_keywords = PyDict_GET_SIZE(keywords) > 0 ? Ref::Borrow(keywords) : Ref(),
                     .name = name,
                     .recompile_limit = limit >= 0 ? std::optional(limit) : std::nullopt,
                     .region = region,
                     .guard_failed = OrNull(failed),
                     .guard_export = OrNull(exported),
                     .guard_filter = OrNull(filter),
                     .listener = listener != Py_None ? Unbox<CaptureListener>(listener) : nullptr,
                     .verifier = OrNull(verifier),
                     .dynamic = dynamic != Py_None ? std::optional(dynamic == Py_True) : std::nullopt,
                     .cuda_graphs = cuda_graphs != 0,
                     .freezing = freezing != 0,
                     .autotune = autotune != 0});
  return PyErr_Occurred() != nullptr ? nullptr : Box(std::move(options)).release();
}

PyObject* Wrap(PyObject* /*module*/, PyObject* arguments) {
  PyObject* callable = nullptr;
  PyObject* handle = nullptr;
  if (PyArg_ParseTuple(arguments, "OO", &callable, &handle) == 0) return nullptr;
  if (handle == Py_None) return Initialize() ? NewCompiledFunction(callable, {.run_only = true}).release() : nullptr;
  const std::shared_ptr<CompileOptions> options = Unbox<CompileOptions>(handle);
  return options != nullptr ? Compile(callable, *options).release() : nullptr;
}

PyObject* Target(PyObject* /*module*/, PyObject* compiled) {
  return Py_NewRef(Py_IS_TYPE(compiled, CompiledFunctionType()) ? TargetOf(compiled) : Py_None);
}

PyObject* Configure(PyObject* /*module*/, PyObject* arguments) {
  const char* name = nullptr;
  PyObject* value = nullptr;
  if (PyArg_ParseTuple(arguments, "sO", &name, &value) == 0 || !SetSetting(CurrentSettings(), name, value))
    return nullptr;
  Py_RETURN_NONE;
}

PyObject* SetStance(PyObject* /*module*/, PyObject* arguments) {
  unsigned char kind = 0;
  PyObject* backend = nullptr;
  if (PyArg_ParseTuple(arguments, "b|O", &kind, &backend) == 0) return nullptr;
  TheHooks().stance = {.kind = static_cast<Stance::Kind>(kind),
                       .backend = backend != nullptr ? std::optional(OrNull(backend)) : std::nullopt};
  Py_RETURN_NONE;
}

template <Ref Hooks::* kHook>
PyObject* SetHook(PyObject* /*module*/, PyObject* hook) {
  TheHooks().*kHook = OrNull(hook);
  Py_RETURN_NONE;
}

PyObject* SetProfilerHooks(PyObject* /*module*/, PyObject* arguments) {
  PyObject* start = nullptr;
  PyObject* end = nullptr;
  if (PyArg_ParseTuple(arguments, "OO", &start, &end) == 0) return nullptr;
  const Ref old[] = {std::exchange(TheHooks().profiler_start, OrNull(start)),
                     std::exchange(TheHooks().profiler_end, OrNull(end))};  // They die once the pair is whole.
  Py_RETURN_NONE;
}

Ref AskCallback(PyObject* callback, const FrameAtSite& frame, const std::shared_ptr<CacheEntry>& entry) {
  const Ref code = Ref::Borrow(reinterpret_cast<PyObject*>(frame.code.code()));
  const Ref view =
      entry != nullptr ? Box(std::make_shared<EntryView>(EntryView{code, &frame.site, entry})) : Ref::Borrow(Py_None);
  const Ref locals = view ? LocalsOf(frame) : Ref();
  const Ref ask = locals ? bridge::Import("cdynamo.types", "_ask_frame_callback") : Ref();
  return bridge::Call(ask.get(), {callback, frame.function, code.get(), locals.get(), view.get()});
}

PyObject* ExchangeFrameCallback(PyObject* /*module*/, PyObject* callback) {
  return Initialize() ? SetFrameCallback(callback, AskCallback).release() : nullptr;
}

PyObject* AcquireLock(PyObject* /*module*/, PyObject* seconds) {
  const std::chrono::duration<double> timeout(PyFloat_AsDouble(seconds));
  if (PyErr_Occurred() != nullptr) return nullptr;
  return PyBool_FromLong(
      static_cast<long>(CompileLock::TryAcquire(std::chrono::duration_cast<std::chrono::microseconds>(timeout))));
}

PyObject* ReleaseLock(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyBool_FromLong(static_cast<long>(CompileLock::Release()));
}

}  // namespace

bool AddFrames(PyObject* module) {
  static std::array<PyMethodDef, 13> functions = {{
      {"options", NewOptions, METH_VARARGS, nullptr},
      {"wrap", Wrap, METH_VARARGS, nullptr},
      {"target", Target, METH_O, nullptr},
      {"configure", Configure, METH_VARARGS, nullptr},
      {"set_stance", SetStance, METH_VARARGS, nullptr},
      {"set_guard_error_hook", SetHook<&Hooks::guard_error>, METH_O, nullptr},
      {"set_overrides", SetHook<&Hooks::overrides>, METH_O, nullptr},
      {"set_profiler_hooks", SetProfilerHooks, METH_VARARGS, nullptr},
      {"set_bytecode_hooks", SetHook<&Hooks::bytecode>, METH_O, nullptr},
      {"set_frame_callback", ExchangeFrameCallback, METH_O, nullptr},
      {"acquire_lock", AcquireLock, METH_O, nullptr},
      {"release_lock", ReleaseLock, METH_NOARGS, nullptr},
  }};
  return static_cast<bool>(AddSubmodule(module, "frames", functions.data()));
}

}  // namespace dynamo::runtime
