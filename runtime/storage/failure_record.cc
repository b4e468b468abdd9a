#include "runtime/storage/failure_record.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "bridge/python/frame_hook.h"
#include "runtime/compile_lock.h"
#include "runtime/compiled_function.h"
#include "runtime/entry_builder.h"
#include "runtime/errors.h"
#include "runtime/settings.h"
#include "runtime/storage/entry_data.h"
#include "tracer/code.h"

namespace dynamo::runtime::storage {

using bridge::Ref;
using Outcome = tracer::Capture::Outcome;

namespace {

// In the middle of a frame a captured variable is in its cell, which the tracer reads unchecked, as CPython does. Only
// a comprehension with a variable of that name puts anything else in its slot.
bool HasItsCells(const CodeState& code, const bytecode::ResumePoint& point, std::span<PyObject* const> values) {
  const tracer::DecodedCode& decoded = *tracer::Decoded(code.code());
  for (int slot = 0, next = 0; slot < std::ssize(decoded.slots) && !decoded.slots[slot].is_free; ++slot) {
    PyObject* value = point.null_slots[slot] ? Py_None : values[next++];
    const auto is_set_aside = [slot](const bytecode::Instruction& in) {
      return in.op == bytecode::Op::kLoadFastAndClear && in.arg == slot;
    };
    if (decoded.slots[slot].is_cell && !PyCell_Check(value) &&
        std::ranges::none_of(decoded.code.instructions, is_set_aside)) {
      return false;
    }
  }
  return true;
}

}  // namespace

Datum WriteFailure(const FrameAtSite& frame, const CompileOptions& options, const tracer::Capture& capture) {
  std::vector<Ref> inlined = capture.traced_code;
  if (capture.report)
    inlined.insert(inlined.end(), capture.report->interrupted.begin(), capture.report->interrupted.end());
  return Datum::Dict({{"function", Ref::Borrow(frame.function)},
                      {"start", WritePoint(frame.site.point)},
                      {"names", Datum::List(ValueNames(frame.code, frame.site))},
                      {"values", Datum::List(frame.values, [](PyObject* value) { return Datum(Ref::Borrow(value)); })},
                      {"fullgraph", options.fullgraph || capture.outcome == Outcome::kRefused},
                      {"inlined", Datum::List(inlined)}});
}

void ReproduceFailure(const Datum& data, const Ref& backend) {
  const CompileLock lock;
  const bridge::FrameHookScope no_hook(nullptr);
  const Ref function = data["function"].object();
  if (!PyFunction_Check(function.get())) Refuse("malformed data: expected a function");
  const Ref code = Ref::Borrow(PyFunction_GET_CODE(function.get()));
  CodeState& state = StateOf(code);
  const Site& site = ReadSite(state, data.Find("start"));
  const std::vector<PyObject*> values = data["values"].Map([](const Datum& value) { return value.object().get(); });
  if (values.size() != ValueNames(state, site).size() || (site.point && !HasItsCells(state, *site.point, values))) {
    Refuse("malformed data: the values do not fit the frame");
  }

  tracer::NumberHistory history;
  tracer::Capture capture = tracer::Trace({.function = function.get(),
                                           .code = state.code(),
                                           .point = site.point ? &*site.point : nullptr,
                                           .values = values,
                                           .fullgraph = data["fullgraph"].Bool(),
                                           .history = &history,
                                           .wrapper_type = CompiledFunctionType(),
                                           .settings = CurrentSettings().tracing});
  if (capture.report && capture.report->rejected_by_op) {
    PyErr_SetString(Errors().torch_runtime_error, capture.report->Message().c_str());
    throw PythonError();
  }
  if (capture.outcome == Outcome::kRefused) RaiseRefusal(capture);
  if (capture.outcome == Outcome::kRefused || capture.outcome == Outcome::kInterrupted) throw PythonError();
  if (capture.recording && !RunBackend(*std::move(capture.recording), capture.example_inputs, {.backend = backend})) {
    throw PythonError();
  }
}

}  // namespace dynamo::runtime::storage
