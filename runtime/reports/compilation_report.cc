#include "runtime/reports/compilation_report.h"

#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/backends/interpreter.h"
#include "runtime/log.h"
#include "runtime/reports/records.h"
#include "runtime/reports/trace_logger.h"
#include "runtime/settings.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using callbacks::CompilationMetrics;
using tracer::Capture;

constexpr char kUnsupported[] = "Unsupported";

double SecondsSince(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<std::string> UserContexts() {
  constexpr Py_ssize_t kMaxCharacters = 256;
  std::vector<std::string> contexts;
  PyObject* hooks = UserContextHooks();
  for (Py_ssize_t i = 0; hooks != nullptr && i < PyList_GET_SIZE(hooks); ++i) {
    const ErrorShield shield;
    const Ref result = bridge::Call(Ref::Borrow(PyList_GET_ITEM(hooks, i)).get());
    const Ref text = result ? Ref::Steal(PyObject_Str(result.get())) : Ref();
    const Ref cut = text ? Ref::Steal(PyUnicode_Substring(text.get(), 0, kMaxCharacters)) : Ref();
    if (cut) contexts.push_back(bridge::Str(cut.get()));
  }
  return contexts;
}

void RecordMisses(PyCodeObject* code, std::span<const Miss> misses) {
  const ErrorShield shield;
  const Ref reasons = RecompileReasons(reinterpret_cast<PyObject*>(code));
  for (const Miss& miss : misses) {
    if (!bridge::CallMethod(reasons.get(), "append", {bridge::NewString(ToString(miss)).get()})) return;
  }
}

CompilationMetrics::Failure FailureOf(const tracer::BreakReport& report) {
  const tracer::SourceLine* place = report.UserFrame();
  if (place == nullptr) return {.type = kUnsupported, .reason = report.Cause()};
  return {.type = kUnsupported, .reason = report.Cause(), .user_file = place->file, .user_line = place->line};
}

}  // namespace

CompilationReport::CompilationReport(const FrameAtSite& frame, const Start& start)
    : log_(frame, start.id, start.name),
      progress_(DescribeCode(*frame.code.code())),
      observer_(NewTraceLogger(start.id)) {
  PyCodeObject* code = frame.code.code();
  metrics_.id = start.id;
  metrics_.region_name = start.name;
  metrics_.function = bridge::Str(code->co_name);
  metrics_.file = bridge::Str(code->co_filename);
  metrics_.first_line = code->co_firstlineno;
  metrics_.cache_size = start.cache_size;
  metrics_.accumulated_cache_size = start.accumulated_cache_size;
  metrics_.user_contexts = UserContexts();
  if (!start.misses.empty()) {
    metrics_.recompile_reason = ToString(start.misses.front());
    RecordMisses(code, start.misses);
  }
  if (CurrentSettings().cprofile) profile_.emplace();
  Count("frames", "total");
  log_.Started(frame, start.misses);
}

CompilationReport::~CompilationReport() {
  const ErrorShield shield;
  metrics_.seconds = SecondsSince(started_);
  if (shield.pending() != nullptr) NoteFailure(shield.pending());
  if (metrics_.sizes) {
    Count("frames", "ok");
    if (sizes_.graph_ops > 0) Count("stats", "unique_graphs");
  }
  Metrics().AddTime("entire_frame_compile", metrics_.seconds);
  Metrics().Add(metrics_);
  log_.Ended(metrics_);
  if (const std::string path = profile_ ? profile_->Write(metrics_.id, metrics_.seconds) : ""; !path.empty())
    log_.Profiled(path);
}

void CompilationReport::Time(std::string_view phase, absl::FunctionRef<void()> work) {
  progress_.SetActivity(phase == "trace" ? "tracing" : absl::StrCat("generating code for ", sizes_.graph_ops, " ops"));
  const auto timed = [&] {
    const auto start = std::chrono::steady_clock::now();
    work();
    const double seconds = SecondsSince(start);
    Metrics().AddTime(phase, seconds);
    if (phase == "backend") metrics_.backend_seconds = metrics_.backend_seconds.value_or(0) + seconds;
    return seconds;
  };
  if (profile_) {
    profile_->Run(phase, timed);
  } else {
    timed();
  }
}

void CompilationReport::Traced(const Capture& capture) {
  metrics_.restart_reasons = capture.restart_reasons;
  if (capture.recording && capture.recording->call_count > 0) {
    sizes_.graph_ops = static_cast<int>(NeededCalls(*capture.recording).size());
    sizes_.graph_inputs = static_cast<int>(capture.recording->used_inputs.size());
    sizes_.graph_nodes = sizes_.graph_ops + static_cast<int>(capture.recording->inputs.size()) + 1;
    Count("stats", "calls_captured", sizes_.graph_ops);
  }
  if (capture.report) {
    const bool resumes = capture.outcome == Capture::Outcome::kBreaks;
    if (!resumes) metrics_.failure = FailureOf(*capture.report);
    if (capture.report->reason != tracer::Reason::kHandedBack)
      Count(resumes ? "graph_break" : "unimplemented", capture.report->Cause());
  }
  log_.Traced(capture);
}

void CompilationReport::Built(const CacheEntry& entry, absl::FunctionRef<Ref()> code) {
  if (!entry.eager) {
    sizes_.guards = static_cast<int>(entry.guards.check_count());
    metrics_.sizes = sizes_;
    metrics_.failure.reset();
  }
  log_.Built(entry, code);
}

void CompilationReport::GaveUp(std::string reason) {
  metrics_.failure = {.type = kUnsupported, .reason = std::move(reason)};
}

// The user's line stays, if the trace has named one.
void CompilationReport::NoteFailure(PyObject* exception) {
  metrics_.sizes.reset();
  CompilationMetrics::Failure& failure = metrics_.failure ? *metrics_.failure : metrics_.failure.emplace();
  const Ref name = Ref::Steal(PyType_GetQualName(Py_TYPE(exception)));
  if (name) failure.type = bridge::Str(name.get());
  failure.reason = bridge::Str(exception);
}

void ResetReports() { ForgetRecompileReasons(); }

}  // namespace dynamo::runtime
