#include "runtime/dynamo.h"

#include "bridge/python/frame_hook.h"
#include "bridge/torch/torch.h"
#include "runtime/cache.h"
#include "runtime/compile_lock.h"
#include "runtime/compiled_function.h"
#include "runtime/reports/compilation_report.h"
#include "runtime/skip_rules.h"
#include "tracer/trace.h"

namespace dynamo {

bool Initialize() {
  static bool done = false;
  if (done) return true;
  // Imports release the GIL, so a function-local static's own lock could deadlock with it.
  const runtime::CompileLock lock;
  if (done) return true;
  absl::Status status = bridge::InitializeTorch();
  if (status.ok()) status = tracer::Initialize();
  if (!status.ok()) {
    PyErr_Format(PyExc_RuntimeError, "cdynamo cannot start: %s", std::string(status.message()).c_str());
    return false;
  }
  return done = runtime::LoadSkipRules();
}

bridge::Ref Compile(PyObject* callable, CompileOptions options) {
  if (PyCallable_Check(callable) == 0) {
    PyErr_Format(PyExc_TypeError, "compile() needs a callable, not %s", Py_TYPE(callable)->tp_name);
    return {};
  }
  return Initialize() ? runtime::NewCompiledFunction(callable, {std::move(options)}) : bridge::Ref();
}

void Reset() {
  const runtime::CompileLock lock;
  const bridge::FrameHookScope unhooked(nullptr);
  runtime::CodeState::ResetAll();
  runtime::ResetReports();
  CompileCallbacks().Clear().IgnoreError();  // Refused only inside a compilation, whose end callbacks must still run.
}

callbacks::CallbackHandler& CompileCallbacks() {
  static auto* const handler = new callbacks::CallbackHandler;
  return *handler;
}

}  // namespace dynamo
