#include "runtime/reports/compilation_log.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/backends/backends.h"
#include "runtime/reports/records.h"
#include "runtime/reports/structured_trace.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using tracer::Capture;

// Empty for null, whose exception the caller's ErrorShield reports.
std::string TextOf(const Ref& object) {
  return object ? std::string(absl::StripTrailingAsciiWhitespace(bridge::Str(object.get()))) : "";
}

std::string Listed(const std::vector<std::string>& lines) { return absl::StrCat("\n  ", absl::StrJoin(lines, "\n  ")); }

std::string Disassemble(PyObject* code) {
  return TextOf(bridge::CallMethod(bridge::Call(bridge::Import("dis", "Bytecode").get(), {code}).get(), "dis"));
}

std::string ListMisses(std::span<const Miss> misses) {
  std::string text;
  for (const Miss& miss : misses) absl::StrAppend(&text, "\n  ", ToString(miss));
  return text;
}

// Every check that fails, where a Miss has the first.
std::string ListAllFailures(const FrameAtSite& frame, std::span<const Miss> misses) {
  std::string text;
  for (const std::shared_ptr<CacheEntry>& entry : std::vector(frame.site.entries)) {
    if (std::ranges::find(misses, entry->id, &Miss::id) == misses.end()) continue;
    for (const std::string& reason : entry->guards.ExplainAllFailures({frame.function, frame.values.data()})) {
      absl::StrAppend(&text, "\n  ", ToString(Miss{entry->id, reason}));
    }
  }
  return text;
}

std::string DescribeRun(const GraphSummary& summary) {
  if (!summary.fallback_reason.empty()) return absl::StrCat("runs through ATen: ", summary.fallback_reason);
  return absl::StrCat("runs as ", summary.generated_kernels, " generated kernels and ", summary.aten_calls.size(),
                      " ATen calls", summary.aten_calls.empty() ? "" : ": ", absl::StrJoin(summary.aten_calls, ", "));
}

}  // namespace

std::string ToString(const Miss& miss) { return absl::StrCat(ToString(miss.id), ": ", miss.reason); }

CompilationLog::CompilationLog(const FrameAtSite& frame, const callbacks::CompileId& id, const std::string& region_name)
    : code_(Ref::Borrow(reinterpret_cast<PyObject*>(frame.code.code()))),
      id_(id),
      title_(absl::StrCat(DescribeCode(*frame.code.code()), region_name.empty() ? "" : " of ", region_name)) {}

void CompilationLog::Say(const char* topic, Level level, absl::FunctionRef<std::string()> text) const {
  Log(topic, level, [&] { return absl::StrCat("[", ToString(id_), "] ", title_, " ", text()); });
}

void CompilationLog::Started(const FrameAtSite& frame, std::span<const Miss> misses) const {
  Say("dynamo", Level::kInfo, [&] { return frame.site.point ? "is traced from a graph break on." : "is traced."; });
  WriteTraceRecord(id_, "dynamo_start", [] { return TraceRecord{Ref::Steal(Py_BuildValue("{s[]}", "stack"))}; });
  if (misses.empty()) return;
  const auto say = [&](const char* topic, Level level, absl::FunctionRef<std::string()> reasons) {
    Log(topic, level, [&] { return absl::StrCat("[", ToString(id_), "] Recompiling ", title_, ":", reasons()); });
  };
  say("recompiles", Level::kInfo, [&] { return ListMisses(misses); });
  say("recompiles_verbose", Level::kDebug, [&] { return ListAllFailures(frame, misses); });
  WriteTraceArtifact(id_, "recompile_reasons", [&] { return title_ + ListMisses(misses); });
}

void CompilationLog::Traced(const Capture& capture) const {
  for (const std::string& reason : capture.restart_reasons) {
    Say("dynamo", Level::kDebug, [&] { return absl::StrCat("was traced again: ", reason); });
  }
  if (const std::optional<tracer::BreakReport>& report = capture.report) {
    const char* verdict = capture.outcome == Capture::Outcome::kEager ? "runs eagerly. " : "has a graph break. ";
    Say("graph_breaks", report->reason == tracer::Reason::kHandedBack ? Level::kDebug : Level::kInfo,
        [&] { return verdict + report->Message(); });
    WriteTraceArtifact(id_, "dynamo_graph_break_reason", [&] { return report->Message(); });
  }
  if (capture.recording && capture.recording->call_count > 0) SayGraph(*capture.recording);
}

void CompilationLog::SayGraph(const tracer::Recording& recording) const {
  Ref module;
  const auto part = [&](const char* name) {
    if (!module) module = BuildBackendModule(recording);
    return TextOf(bridge::GetAttr(module.get(), name));
  };
  const auto code = [&] { return std::string(absl::StripLeadingAsciiWhitespace(part("code"))); };
  Say("graph", Level::kDebug, [&] { return "has the nodes:\n" + part("graph"); });
  Say("graph_code", Level::kDebug, [&] { return "has the graph:\n" + code(); });
  Say("graph_sizes", Level::kDebug, [&] {
    return absl::StrCat("has the tensors:\n", absl::StripTrailingAsciiWhitespace(recording.program.ToString()));
  });
  WriteTraceRecord(id_, "dynamo_output_graph",
                   [&] { return TraceRecord{Ref::Steal(Py_BuildValue("{s{}}", "sizes")), code()}; });
}

void CompilationLog::Built(const CacheEntry& entry, absl::FunctionRef<Ref()> new_code) const {
  Say("guards", Level::kInfo, [&] { return "assumes:" + Listed(entry.guards.DescribeWithOrigins()); });
  WriteTraceRecord(id_, "dynamo_cpp_guards_str", [&] {
    return TraceRecord{Ref::Steal(PyDict_New()), absl::StrJoin(entry.guards.DescribeWithOrigins(), "\n")};
  });
  if (entry.eager) return;
  if (!entry.mutated.empty()) Say("side_effects", Level::kDebug, [&] { return "changes:" + Listed(entry.mutated); });
  Say("bytecode", Level::kDebug, [&] { return "has the original bytecode:\n" + Disassemble(code_.get()); });
  Say("bytecode", Level::kDebug, [&] {
    const Ref code = new_code();
    return code ? "has the modified bytecode:\n" + Disassemble(code.get()) : "";
  });
  if (entry.graph != nullptr && !entry.options.backend)
    Say("graph", Level::kInfo, [&] { return DescribeRun(entry.graph->Summary()); });
}

void CompilationLog::Ended(const callbacks::CompilationMetrics& metrics) const {
  const auto& failure = metrics.failure;
  Say("dynamo", Level::kInfo, [&] {
    return failure ? absl::StrCat("is not compiled: ", failure->type, ".")
                   : absl::StrFormat("is compiled, in %.3f s.", metrics.seconds);
  });
  if (failure)
    WriteTraceArtifact(id_, "dynamo_error", [&] { return absl::StrCat(failure->type, ": ", failure->reason); });
  WriteTraceRecord(id_, "compilation_metrics", [&] { return TraceRecord{MetricsAsDict(metrics)}; });
}

void CompilationLog::Profiled(const std::string& path) const {
  Say("dynamo", Level::kWarning, [&] { return "has its compilation's profile in " + path; });
}

}  // namespace dynamo::runtime
