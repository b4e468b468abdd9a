#include "runtime/capture/guard_hooks.h"

#include "runtime/capture/guard_records.h"
#include "runtime/errors.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using tracer::Capture;

// Drops the guards whose verdict is false, and takes them out of `descriptions` too.
bool Filter(PyObject* filter, std::span<const GuardRecord> records, Ref& descriptions, Capture& capture) {
  const Ref answer = bridge::Call(filter, {Ref::Steal(PySequence_List(descriptions.get())).get()});
  const Ref verdicts = answer ? Ref::Steal(PySequence_Tuple(answer.get())) : Ref();
  Ref kept = verdicts ? Ref::Steal(PyList_New(0)) : Ref();
  if (!kept) return false;
  if (PyTuple_GET_SIZE(verdicts.get()) != std::ssize(records)) {
    PyErr_Format(Errors().user_error, "guard_filter_fn returned %zd verdicts for %zu guards",
                 PyTuple_GET_SIZE(verdicts.get()), records.size());
    return false;
  }
  GuardRecord dropped;
  for (Py_ssize_t i = 0; i < std::ssize(records); ++i) {
    const int keep = PyObject_IsTrue(PyTuple_GET_ITEM(verdicts.get(), i));
    if (keep < 0 || (keep > 0 && PyList_Append(kept.get(), PyList_GET_ITEM(descriptions.get(), i)) < 0)) return false;
    if (keep > 0) continue;
    std::ranges::copy(records[i].checks, std::back_inserter(dropped.checks));
    std::ranges::copy(records[i].conditions, std::back_inserter(dropped.conditions));
  }
  const size_t input_count = capture.recording ? capture.recording->passed_count() : 0;
  capture.guards.Drop(dropped.checks, dropped.conditions, capture.gathered,
                      std::span(capture.gathered).last(input_count));
  descriptions = std::move(kept);
  return true;
}

}  // namespace

bool ApplyGuardHooks(const FrameAtSite& frame, const CompileOptions& options, Capture& capture) {
  const bool captured = capture.outcome == Capture::Outcome::kReturns || capture.outcome == Capture::Outcome::kBreaks;
  const bool filters = options.guard_filter && captured;
  const bool exports = options.guard_export && capture.recording && capture.recording->call_count > 0;
  if (!filters && !exports) return true;
  const std::vector<GuardRecord> records = GroupGuards(capture.guards);
  Ref descriptions = DescribeGuards(capture.guards, records, {frame.function, frame.values.data()});
  if (!descriptions || (filters && !Filter(options.guard_filter.get(), records, descriptions, capture))) return false;
  return !exports || bridge::Call(options.guard_export.get(), {descriptions.get()});
}

}  // namespace dynamo::runtime
