// The submodule `cdynamo._C.reports`.
#include <array>
#include <deque>
#include <memory>
#include <vector>

#include "runtime/backends/backends.h"
#include "runtime/capture_listener.h"
#include "runtime/python/binding.h"
#include "runtime/reports/records.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

Ref Describe(const tracer::BreakReport& report) {
  std::vector<Ref> stack;
  stack.reserve(report.stack.size());
  for (const tracer::SourceLine& place : report.stack) {
    stack.push_back(bridge::NewTuple({bridge::NewString(place.file).get(), bridge::NewInt(place.line).get(),
                                      bridge::NewString(place.function).get()}));
  }
  const std::string_view remedy = tracer::ReasonTable()[static_cast<size_t>(report.reason)].remedy;
  return bridge::NewTuple(
      {bridge::NewString(report.Cause()).get(), bridge::NewString(remedy).get(), bridge::NewTuple(stack).get()});
}

// Tells a Python callable of each capture's graph and break.
class Observer final : public CaptureListener {
 public:
  explicit Observer(PyObject* callback) : callback_(Ref::Borrow(callback)) {}

  bool Captured(const FrameAtSite& frame, const CompileOptions& /*options*/, const tracer::Capture& capture) override {
    const bool has_graph = capture.recording && capture.recording->call_count > 0;
    const Ref graph = has_graph ? BuildBackendModule(*capture.recording, Py_None) : Ref::Borrow(Py_None);
    if (!graph) return false;
    const bool breaks = capture.report && capture.report->reason != tracer::Reason::kHandedBack;
    const Ref obstacle = breaks ? Describe(*capture.report) : Ref::Borrow(Py_None);
    const Ref id = bridge::NewString(ToString(frame.site.last_id.value_or(callbacks::CompileId{})));
    auto* code = reinterpret_cast<PyObject*>(frame.code.code());
    return static_cast<bool>(bridge::Call(callback_.get(), {id.get(), code, graph.get(), obstacle.get()}));
  }

 private:
  Ref callback_;
};

PyObject* NewObserver(PyObject* /*module*/, PyObject* callback) {
  return Box<CaptureListener>(std::make_shared<Observer>(callback)).release();
}

PyObject* GetMetrics(PyObject* /*module*/, PyObject* /*unused*/) {
  std::vector<Ref> records;
  // A copy, since making Python objects may run a finalizer that compiles.
  for (const callbacks::CompilationMetrics& metrics : std::deque(Metrics().compilations())) {
    records.push_back(MetricsAsDict(metrics));
  }
  return bridge::NewTuple(records).release();
}

PyObject* ClearMetrics(PyObject* /*module*/, PyObject* /*unused*/) {
  Metrics().ClearCompilations();
  Py_RETURN_NONE;
}

PyObject* GetPhaseTimes(PyObject* /*module*/, PyObject* /*unused*/) {
  std::vector<Ref> phases;
  for (const callbacks::PhaseTimes& phase : std::vector(Metrics().phases())) {
    std::vector<Ref> times;
    times.reserve(phase.seconds.size());
    for (const double seconds : phase.seconds) times.push_back(Ref::Steal(PyFloat_FromDouble(seconds)));
    phases.push_back(bridge::NewTuple({bridge::NewString(phase.name).get(), bridge::NewTuple(times).get()}));
  }
  return bridge::NewTuple(phases).release();
}

PyObject* GetRecompileReasons(PyObject* /*module*/, PyObject* code) {
  if (PyCode_Check(code)) return RecompileReasons(code).release();
  return PyErr_Format(PyExc_TypeError, "expected a code object, not %s", Py_TYPE(code)->tp_name);
}

PyObject* GetRecompiledCode(PyObject* /*module*/, PyObject* /*unused*/) { return RecompiledCode().release(); }

}  // namespace

bool AddReports(PyObject* module) {
  static std::array<PyMethodDef, 7> functions = {{
      {"observer", NewObserver, METH_O, nullptr},
      {"metrics", GetMetrics, METH_NOARGS, nullptr},
      {"clear_metrics", ClearMetrics, METH_NOARGS, nullptr},
      {"phase_times", GetPhaseTimes, METH_NOARGS, nullptr},
      {"recompile_reasons", GetRecompileReasons, METH_O, nullptr},
      {"recompiled_code", GetRecompiledCode, METH_NOARGS, nullptr},
  }};
  const Ref reports = AddSubmodule(module, "reports", functions.data());
  return reports && PyModule_AddObjectRef(reports.get(), "counters", Counters()) == 0 &&
         PyModule_AddObjectRef(reports.get(), "user_context_hooks", UserContextHooks()) == 0;
}

}  // namespace dynamo::runtime
