#include "runtime/capture/whole_frame.h"

#include "bridge/python/frame_hook.h"
#include "runtime/cached_call.h"
#include "runtime/compile_lock.h"
#include "runtime/compiled_function.h"
#include "runtime/entry_builder.h"
#include "runtime/errors.h"
#include "runtime/failure_recording.h"
#include "runtime/settings.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using tracer::Capture;

void RaiseFailure(const Capture& capture) {
  if (capture.outcome == Capture::Outcome::kInterrupted) return;
  if (capture.report && capture.report->rejected_by_op) {
    PyErr_SetString(Errors().torch_runtime_error, capture.report->Message().c_str());
  } else {
    RaiseRefusal(capture);
  }
}

}  // namespace

std::shared_ptr<WholeFrame> CaptureWholeFrame(PyObject* function, PyObject* args, PyObject* kwargs) {
  const bridge::FrameHookScope unhooked(nullptr);
  const CompileLock lock;
  if (!Initialize() || CompiledFunctionType() == nullptr) return nullptr;
  const Ref code_object = Ref::Borrow(PyFunction_GetCode(function));
  auto* const code = reinterpret_cast<PyCodeObject*>(code_object.get());

  if ((code->co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR)) != 0) {
    PyErr_Format(Errors().unsupported, "%U is a generator or a coroutine, which is no single graph.", code->co_name);
    return nullptr;
  }
  const std::optional<std::vector<Ref>> bound = BindCall(function, args, kwargs);
  const Ref values = bound ? bridge::NewTuple(std::span<const Ref>(*bound)) : Ref();
  if (!values) return nullptr;
  tracer::NumberHistory history;
  tracer::TraceSettings settings = CurrentSettings().tracing;
  settings.dynamic = false;
  Capture capture = tracer::Trace({.function = function,
                                   .code = code,
                                   .values = std::span(PySequence_Fast_ITEMS(values.get()), bound->size()),
                                   .fullgraph = true,
                                   .history = &history,
                                   .wrapper_type = CompiledFunctionType(),
                                   .settings = settings});
  if (capture.outcome != Capture::Outcome::kReturns) {
    RaiseFailure(capture);
    if (CodeState* state = CodeState::Of(code)) {
      const std::span given(PySequence_Fast_ITEMS(values.get()), bound->size());
      RecordFailure({*state, state->start(), function, given}, {.fullgraph = true}, capture);
    }
    return nullptr;
  }
  return std::make_shared<WholeFrame>(Ref::Borrow(function), code_object, values, std::move(capture));
}

std::shared_ptr<EntryView> GuardsOf(const WholeFrame& whole) {
  CodeState* state = CodeState::Of(reinterpret_cast<PyCodeObject*>(whole.code.get()));
  Ref function = Ref::Steal(state != nullptr ? PyWeakref_NewRef(whole.function.get(), nullptr) : PyErr_NoMemory());
  if (!function) return nullptr;
  auto entry = std::make_shared<CacheEntry>(
      CacheEntry{.guards = guards::GuardProgram(whole.capture.guards, whole.capture.gathered)});
  entry->function = std::move(function);

  return std::make_shared<EntryView>(whole.code, &state->start(), std::move(entry));
}

}  // namespace dynamo::runtime
