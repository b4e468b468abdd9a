#include "runtime/convert_frame.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/backends/backends.h"
#include "runtime/compiled_function.h"
#include "runtime/errors.h"
#include "runtime/log.h"
#include "runtime/skip_rules.h"
#include "tracer/trace.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using tracer::Capture;
using tracer::Reason;

constexpr int kRecompileLimit = 8;
constexpr int kAccumulatedRecompileLimit = 256;

const void* ModuleOf(const FrameAtSite& frame) {
  PyObject* first = frame.values.empty() ? nullptr : frame.values.front();
  if (first != nullptr && PyCell_Check(first)) first = PyCell_GET(first);
  return first != nullptr && IsTorchModule(first) ? first : nullptr;
}

// Why each entry that could have served the frame did not.
std::string ExplainMiss(const FrameAtSite& frame, const CompileOptions& options) {
  std::string reasons;
  for (const std::shared_ptr<CacheEntry>& entry : std::vector(frame.site.entries)) {
    if (!entry->Serves(options)) continue;
    absl::StrAppend(&reasons, "\n  ", ToString(entry->id), ": ",
                    entry->guards.ExplainFailure({frame.function, frame.values.data()}));
  }
  return reasons;
}

// The entries that count toward this frame's recompile limit.
ptrdiff_t CountRivals(const FrameAtSite& frame, const CompileOptions& options) {
  const void* module = ModuleOf(frame);
  return std::ranges::count_if(std::vector(frame.site.entries), [&](const auto& entry) {
    return entry->counts_toward_limit && entry->module == module && entry->Serves(options);
  });
}

// Reports it, too: by an exception under `fullgraph`, and otherwise by one warning.
bool HasReachedLimit(const FrameAtSite& frame, const CompileOptions& options) {
  const auto rivals = CountRivals(frame, options);
  if (rivals < kRecompileLimit && frame.site.compilations < kAccumulatedRecompileLimit) return false;
  const auto message = [&] {
    return absl::StrCat(DescribeCode(*frame.code.code()), " has been compiled ",
                        rivals < kRecompileLimit ? frame.site.compilations : rivals, " times, which is the limit",
                        options.fullgraph ? "" : ", so other calls of it run eagerly",
                        ". This call differs from each:", ExplainMiss(frame, options));
  };
  if (options.fullgraph) {
    PyErr_SetString(Errors().recompile_limit, message().c_str());
  } else if (!std::exchange(frame.site.warned_of_limit, true)) {
    Log("recompiles", Level::kWarning, message);
  }
  return true;
}

void RaiseBackendFailure(PyObject* backend) {
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) return;
  Ref inner = bridge::TakeException();
  const std::string text = absl::StrCat("The backend ", bridge::Repr(backend), " raised ",
                                        Py_TYPE(inner.get())->tp_name, ": ", bridge::Str(inner.get()));
  Ref error = bridge::Call(Errors().backend_failed, {bridge::NewString(text).get()});
  if (!error || PyObject_SetAttrString(error.get(), "inner_exception", inner.get()) < 0) return;
  PyException_SetCause(error.get(), inner.release());
  PyErr_SetRaisedException(error.release());
}

std::unique_ptr<CompiledGraph> RunBackend(tracer::Recording recording, const std::vector<Ref>& inputs,
                                          const CompileOptions& options) {
  if (!options.backend) return CompileNative(std::move(recording));
  if (recording.call_count == 0) return CompileForAten(std::move(recording), "");
  const Ref random = bridge::Import("random");
  const Ref random_state = bridge::CallMethod(random.get(), "getstate");
  if (!random_state) return nullptr;
  std::vector<PyObject*> examples;
  std::ranges::transform(inputs, std::back_inserter(examples), &Ref::get);
  auto graph =
      CompileWithUserBackend(std::move(recording), options.backend.get(), examples, options.backend_keywords.get());
  if (graph == nullptr) RaiseBackendFailure(options.backend.get());
  Ref failure = bridge::TakeException();
  if (!bridge::CallMethod(random.get(), "setstate", {random_state.get()})) return nullptr;
  PyErr_SetRaisedException(failure.release());
  return graph;
}

void LogEntry(const FrameAtSite& frame, const CacheEntry& entry, const std::optional<tracer::BreakReport>& report) {
  const std::string title = absl::StrCat("[", ToString(entry.id), "] ", DescribeCode(*frame.code.code()));
  if (report) {
    Log("graph_breaks", report->reason == Reason::kHandedBack ? Level::kDebug : Level::kInfo, [&] {
      return absl::StrCat(title, entry.eager ? " runs eagerly. " : " has a graph break. ", report->Message());
    });
  }
  Log("guards", Level::kInfo,
      [&] { return absl::StrCat(title, " assumes:\n  ", absl::StrJoin(entry.guards.Describe(), "\n  ")); });
  if (entry.graph == nullptr || entry.options.backend) return;
  Log("graph", Level::kInfo, [&] {
    const GraphSummary summary = entry.graph->Summary();
    if (!summary.fallback_reason.empty()) return absl::StrCat(title, " runs through ATen: ", summary.fallback_reason);
    return absl::StrCat(title, " runs as ", summary.generated_kernels, " generated kernels and ",
                        summary.aten_calls.size(), " ATen calls", summary.aten_calls.empty() ? "" : ": ",
                        absl::StrJoin(summary.aten_calls, ", "));
  });
}

std::shared_ptr<CacheEntry> BuildEntry(const FrameAtSite& frame, const CompileOptions& options,
                                       callbacks::CompileId id) {
  Capture capture = tracer::Trace({.function = frame.function,
                                   .code = frame.code.code(),
                                   .point = frame.site.point ? &*frame.site.point : nullptr,
                                   .values = frame.values,
                                   .fullgraph = options.fullgraph,
                                   .last_chance = CountRivals(frame, options) + 1 == kRecompileLimit,
                                   .history = &frame.site.numbers,
                                   .wrapper_type = CompiledFunctionType()});
  if (capture.outcome == Capture::Outcome::kInterrupted) return nullptr;
  if (capture.report && capture.report->reason == Reason::kMutatingBody) {
    PyErr_SetString(Errors().uncaptured_higher_order_op, capture.report->Message().c_str());
    return nullptr;
  }
  if (capture.outcome == Capture::Outcome::kRefused && capture.report) {
    PyErr_SetString(Errors().unsupported,
                    absl::StrCat("fullgraph=True allows no graph break. ", capture.report->Message()).c_str());
    return nullptr;
  }
  const bool incidental =
      capture.report && (capture.report->reason == Reason::kRaises || capture.report->reason == Reason::kModes);
  auto entry = std::make_shared<CacheEntry>(CacheEntry{
      .options = options,
      .id = id,
      .module = ModuleOf(frame),
      .counts_toward_limit = !incidental,
      .guards = guards::GuardProgram(std::move(capture.guards), std::move(capture.gathered)),
      .eager = capture.outcome == Capture::Outcome::kEager,
      .input_count = capture.example_inputs.size(),
      .replay = std::move(capture.replay),
      .starts_debugger = capture.report && capture.report->reason == Reason::kDebugger,
      .break_site = capture.outcome == Capture::Outcome::kBreaks ? &frame.code.SiteAt(capture.resume) : nullptr});
  if (capture.recording) {
    entry->output_count = capture.recording->output_count;
    entry->graph = RunBackend(*std::move(capture.recording), capture.example_inputs, options);
    if (entry->graph == nullptr) return nullptr;
  }
  for (const Ref& code : capture.report ? capture.report->interrupted : std::vector<Ref>()) {
    if (CodeState* state = CodeState::Of(reinterpret_cast<PyCodeObject*>(code.get())))
      state->interrupted = !state->skipped;
  }
  LogEntry(frame, *entry, capture.report);
  ++frame.site.compilations;
  const bool transient = capture.report && capture.report->reason == Reason::kColdCache;
  if (!transient) frame.site.entries.insert(frame.site.entries.begin(), entry);
  return entry;
}

}  // namespace

std::shared_ptr<CacheEntry> ConvertFrame(const FrameAtSite& frame, const CompileOptions& options) {
  if (HasReachedLimit(frame, options)) return nullptr;
  const callbacks::CompileId id = frame.code.NextCompileId();
  if (std::ranges::any_of(std::vector(frame.site.entries), [&](const auto& entry) { return entry->Serves(options); })) {
    Log("recompiles", Level::kInfo, [&] {
      return absl::StrCat("[", ToString(id), "] Recompiling ", DescribeCode(*frame.code.code()), ":",
                          ExplainMiss(frame, options));
    });
  }
  std::shared_ptr<CacheEntry> entry;
  const absl::Status status = CompileCallbacks().RunCompilation({.compile_id = ToString(id)}, [&] {
    entry = BuildEntry(frame, options, id);
    return entry != nullptr ? absl::OkStatus() : absl::AbortedError("a Python exception is set");
  });
  if (!status.ok() && PyErr_Occurred() == nullptr) PyErr_SetString(Errors().base, status.ToString().c_str());
  return status.ok() ? entry : nullptr;
}

}  // namespace dynamo::runtime
