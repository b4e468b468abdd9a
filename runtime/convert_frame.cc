#include "runtime/convert_frame.h"

#include <algorithm>
#include <exception>

#include "absl/strings/str_cat.h"
#include "bridge/torch/python_api.h"
#include "runtime/backends/backends.h"
#include "runtime/capture/guard_hooks.h"
#include "runtime/capture_listener.h"
#include "runtime/compiled_function.h"
#include "runtime/custom_backward.h"
#include "runtime/entry_builder.h"
#include "runtime/errors.h"
#include "runtime/failure_recording.h"
#include "runtime/generated_code.h"
#include "runtime/hooks.h"
#include "runtime/log.h"
#include "runtime/recompiles.h"
#include "runtime/reports/compilation_report.h"
#include "runtime/settings.h"
#include "tracer/trace.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using tracer::Capture;

Capture TraceFrame(const FrameAtSite& frame, const CompileOptions& options, tracer::TraceObserver* observer) {
  tracer::TraceSettings settings = CurrentSettings().tracing;
  settings.dynamic = options.dynamic;
  return tracer::Trace({.function = frame.function,
                        .code = frame.code.code(),
                        .point = frame.site.point ? &*frame.site.point : nullptr,
                        .values = frame.values,
                        .fullgraph = options.fullgraph,
                        .last_chance = CountRivals(frame, options) + 1 == RecompileLimit(options),
                        .history = &frame.site.numbers,
                        .wrapper_type = CompiledFunctionType(),
                        .settings = settings,
                        .observer = observer});
}

void MarkInterrupted(const Capture& capture) {
  for (const Ref& code : capture.report ? capture.report->interrupted : std::vector<Ref>()) {
    if (CodeState* state = CodeState::Of(reinterpret_cast<PyCodeObject*>(code.get())))
      state->interrupted = state->skip_reason == nullptr;
  }
}

void RemoveExpiredEntries(Site& site) {
  for (const std::shared_ptr<CacheEntry>& entry : std::vector(site.entries)) {
    if (entry->guards.expired()) RemoveEntry(site, *entry);
  }
}

void RememberFunction(CacheEntry& entry, PyObject* function) {
  entry.function = Ref::Steal(PyWeakref_NewRef(function, nullptr));
  PyObject* globals = PyFunction_GET_GLOBALS(function);
  PyObject* name = PyDict_GetItemString(globals, "__name__");
  PyObject* module = name != nullptr ? PyDict_GetItem(PyImport_GetModuleDict(), name) : nullptr;
  if (module != nullptr && PyModule_Check(module) && PyModule_GetDict(module) == globals) {
    entry.module_of_function = Ref::Steal(PyWeakref_NewRef(module, nullptr));
  }
  bridge::DropException();
}

// Applies `config.debug_backend_override` and `config.debug_dynamo_config_override` while it lives.
class Overrides {
 public:
  Overrides() = default;
  ~Overrides() {
    const bridge::ExceptionStash stash;
    if (scope_) bridge::CallMethod(scope_.get(), "__exit__", {Py_None, Py_None, Py_None});
  }
  Overrides(const Overrides&) = delete;
  Overrides& operator=(const Overrides&) = delete;

  // Returns false, with an exception set, if there is a mistake in them.
  bool Enter(callbacks::CompileId id, CompileOptions& options) {
    if (!TheHooks().overrides) return true;
    Ref scope = bridge::Call(Ref(TheHooks().overrides).get(), {bridge::NewInt(id.frame_id).get()});
    const Ref backends = bridge::CallMethod(scope.get(), "__enter__");
    if (!backends) return false;
    scope_ = std::move(scope);
    if (!PyTuple_Check(backends.get()) || Py_SIZE(backends.get()) == 0) return true;
    PyObject* backend = PyTuple_GET_ITEM(backends.get(), 0);
    options.backend = backend == Py_None ? Ref() : Ref::Borrow(backend);
    options.backend_keywords = {};
    if (options.backend) options.dynamic = false;
    return true;
  }

 private:
  Ref scope_;
};

// One compilation, from the trace to the entry.
class Conversion {
 public:
  Conversion(const FrameAtSite& frame, const CompileOptions& options, callbacks::CompileId id)
      : frame_(frame), options_(options), id_(id) {}

  std::shared_ptr<CacheEntry> Run() {
    Overrides overrides;
    CompileOptions chosen = options_;
    if (!overrides.Enter(id_, chosen)) return nullptr;
    if (!Compile(chosen) && !SuppressFailure()) return nullptr;
    entry_->module = ModuleOf(frame_);
    MarkInterrupted(capture_);
    RecordIfRejected(frame_, options_, capture_);
    ++frame_.site.compilations;
    const bool transient = capture_.report && capture_.report->reason == tracer::Reason::kColdCache;
    RemoveExpiredEntries(frame_.site);
    if (!transient) AddEntry(frame_.site, entry_);
    return entry_;
  }

 private:
  // Each of these returns false with an exception set.
  bool Compile(const CompileOptions& chosen) {
    const CompilationReport::Start start = StartOf(frame_, options_, id_);
    CompilationReport report(frame_, start);
    if (!AnnounceRecompilation(frame_, options_, start.misses)) return false;
    try {
      for (CompileOptions tried = chosen;; tried.dynamic = false) {
        report.Time("trace", [&] { capture_ = TraceFrame(frame_, tried, report.observer()); });
        if (capture_.outcome == Capture::Outcome::kInterrupted) return false;
        if (Build(report, tried)) return true;
        if (!MayNeedConstantSizes(tried)) break;
        bridge::DropException();
      }
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_SystemError, error.what());
    }
    WrapUnexpectedError(DescribeCode(*frame_.code.code()));
    RecordFailure(frame_, options_, capture_);
    return false;
  }

  // Whether a backend has failed on symbolic sizes that the user did not ask for.
  bool MayNeedConstantSizes(const CompileOptions& tried) const {
    return !tried.dynamic && capture_.recording && !capture_.recording->symbols.empty() &&
           PyErr_ExceptionMatches(Errors().backend_failed) != 0;
  }

  bool Build(CompilationReport& report, const CompileOptions& chosen) {
    const bool refused = capture_.outcome == Capture::Outcome::kRefused;
    const bool filtered = refused || ApplyGuardHooks(frame_, options_, capture_);
    report.Traced(capture_);
    if (refused) RaiseRefusal(capture_);
    if (refused || !filtered) return false;
    if (options_.listener != nullptr && !options_.listener->Captured(frame_, options_, capture_)) return false;

    std::unique_ptr<CompiledGraph> graph;
    if (capture_.recording) {
      // A replay record may need the recording after a failure.
      tracer::Recording recording = CurrentSettings().replay_record_enabled ? *capture_.recording : TakeRecording();
      if (!chosen.backend && !chosen.verifier) CompileCustomBackwards(recording);
      if (chosen.freezing) MarkWeights(capture_, recording);
      report.Time("backend", [&] { graph = RunBackend(std::move(recording), capture_.example_inputs, chosen); });
      if (graph == nullptr) return false;
    }
    report.Time("guards", [&] { entry_ = MakeEntry(frame_.code, capture_, options_, id_); });
    entry_->graph = std::move(graph);
    RememberFunction(*entry_, frame_.function);
    if (!RunBytecodeHooks(frame_.code, frame_.site, entry_)) return false;
    report.Built(*entry_, [&] { return CodeOfEntry(frame_.code, frame_.site, entry_); });
    return true;
  }

  // Leaves behind the counts that MakeEntry() reads.
  tracer::Recording TakeRecording() {
    tracer::Recording& whole = *capture_.recording;  // NOLINT(bugprone-unchecked-optional-access)
    return std::exchange(
        whole, {.used_inputs = whole.used_inputs, .symbols = whole.symbols, .output_count = whole.output_count});
  }

  // Turns a failure of the backend or of the compiler into a warning and an eager entry, if the settings say so.
  bool SuppressFailure() {
    const bool suppressible =
        PyErr_ExceptionMatches(Errors().backend_failed) != 0 || PyErr_ExceptionMatches(Errors().internal) != 0;
    if (!suppressible || !CurrentSettings().suppress_errors || options_.fullgraph) return false;
    const std::string error = bridge::TakeExceptionText();
    Log("dynamo", Level::kWarning, [&] {
      return absl::StrCat("[", ToString(id_), "] ", DescribeCode(*frame_.code.code()),
                          " runs eagerly, because suppress_errors is set and compiling it failed. ", error);
    });
    Capture nothing;
    entry_ = MakeEntry(frame_.code, nothing, options_, id_);
    return true;
  }

  const FrameAtSite& frame_;
  const CompileOptions& options_;
  callbacks::CompileId id_;
  Capture capture_;
  std::shared_ptr<CacheEntry> entry_;
};

}  // namespace

std::shared_ptr<CacheEntry> ConvertFrame(const FrameAtSite& frame, const CompileOptions& options) {
  if (CurrentSettings().suppress_errors && CurrentSettings().fail_on_recompile_limit_hit) {
    PyErr_SetString(PyExc_AssertionError, "Set either suppress_errors or fail_on_recompile_limit_hit, not both.");
    return nullptr;
  }
  if (HasReachedLimit(frame, options)) return nullptr;
  const callbacks::CompileId id = CodeState::NextCompileId(frame.site);
  std::shared_ptr<CacheEntry> entry;
  const absl::Status status = CompileCallbacks().RunCompilation({.compile_id = ToString(id)}, [&] {
    entry = Conversion(frame, options, id).Run();
    return entry != nullptr ? absl::OkStatus() : absl::AbortedError("a Python exception is set");
  });
  if (!status.ok() && PyErr_Occurred() == nullptr) PyErr_SetString(Errors().base, status.ToString().c_str());
  return status.ok() ? entry : nullptr;
}

std::shared_ptr<CacheEntry> RehearseFrame(const FrameAtSite& frame, const CompileOptions& options) {
  Capture capture = TraceFrame(frame, options, nullptr);
  if (capture.outcome == Capture::Outcome::kInterrupted || capture.outcome == Capture::Outcome::kRefused)
    return nullptr;
  std::shared_ptr<CacheEntry> entry =
      MakeEntry(frame.code, capture, options, frame.site.last_id.value_or(callbacks::CompileId{}));
  if (capture.recording) entry->graph = CompileForAten(*std::move(capture.recording), "the stance delays compiling");
  return entry;
}

}  // namespace dynamo::runtime
