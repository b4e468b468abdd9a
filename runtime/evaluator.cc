#include "runtime/evaluator.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/container/inlined_vector.h"
#include "runtime/backends/journal.h"
#include "runtime/cache.h"
#include "runtime/compile_lock.h"
#include "runtime/continuations.h"
#include "runtime/convert_frame.h"
#include "runtime/skip_rules.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

// A hooked call uses the C stack. Deeper ones run without the hook, so recursion goes as far as it does in eager.
constexpr int kMaxHookedDepth = 150;
thread_local int hooked_depth = 0;

// New references, in a form that C interfaces can fill and read.
class OwnedValues {
 public:
  OwnedValues() = default;
  ~OwnedValues() {
    for (PyObject* value : values_) Py_XDECREF(value);
  }
  OwnedValues(const OwnedValues&) = delete;
  OwnedValues& operator=(const OwnedValues&) = delete;

  // Makes room for `count`. None may have been filled in yet.
  PyObject** Prepare(size_t count) {
    values_.assign(count, nullptr);
    return values_.data();
  }
  std::span<PyObject* const> values() const { return values_; }

 private:
  absl::InlinedVector<PyObject*, 16> values_;
};

// How a frame goes on from a site.
struct Progress {
  enum class Kind : uint8_t {
    kEnded,        // `value` is its result, or null if it raised.
    kBroke,        // `value` is its state at `site`.
    kEager,        // CPython runs it from its start, or from its state `value` at `site`. Its callees may be compiled.
    kWhollyEager,  // The same, but its callees run eagerly too.
  };
  Kind kind = Kind::kEnded;
  Ref value;
  Site* site = nullptr;

  bool eager() const { return kind == Kind::kEager || kind == Kind::kWhollyEager; }
};

bool Accepts(CacheEntry& entry, const FrameAtSite& frame, OwnedValues& gathered) {
  return entry.guards.Evaluate({frame.function, frame.values.data()}, gathered.Prepare(entry.guards.gathered_count()));
}

std::shared_ptr<CacheEntry> FindEntry(const FrameAtSite& frame, const CompileOptions& options, OwnedValues& gathered) {
  std::vector<std::shared_ptr<CacheEntry>>& entries = frame.site.entries;
  for (size_t i = 0; i < entries.size(); ++i) {  // A guard that calls Python may let another thread change the list.
    std::shared_ptr<CacheEntry> entry = entries[i];
    if (!entry->Serves(options) || !Accepts(*entry, frame, gathered)) continue;
    if (i > 0 && i < entries.size()) std::rotate(entries.begin(), entries.begin() + i, entries.begin() + i + 1);
    return entry;
  }
  return nullptr;
}

Progress RunEntry(const CacheEntry& entry, std::span<PyObject* const> gathered) {
  // Under `fullgraph` an eager entry stands for an exception, which must not turn into a callee's `Unsupported`.
  if (entry.eager) return {entry.options.fullgraph ? Progress::Kind::kWhollyEager : Progress::Kind::kEager};
  OwnedValues outputs;
  if (entry.graph != nullptr) {
    const RunResult result =
        entry.graph->Run(gathered.last(entry.input_count).data(), outputs.Prepare(entry.output_count));
    if (result != RunResult::kOk)
      return {result == RunResult::kRaised ? Progress::Kind::kEnded : Progress::Kind::kWhollyEager};
  }
  Ref value = entry.replay.Run(gathered.data(), outputs.values().data());
  if (!value || entry.break_site == nullptr) return {Progress::Kind::kEnded, std::move(value)};
  return {entry.starts_debugger ? Progress::Kind::kWhollyEager : Progress::Kind::kBroke, std::move(value),
          entry.break_site};
}

Progress Advance(const FrameAtSite& frame, const CompileOptions& options, bool always_try) {
  const bridge::FrameHookScope unhooked(nullptr);
  OwnedValues gathered;
  std::shared_ptr<CacheEntry> entry = FindEntry(frame, options, gathered);
  if (entry == nullptr) {
    if (!always_try && !frame.code.interrupted && !MayUseTensors(frame.function, frame.values))
      return {Progress::Kind::kEager};
    const CompileLock lock;
    entry = FindEntry(frame, options, gathered);  // Another thread may have compiled it meanwhile.
    if (entry == nullptr) {
      entry = ConvertFrame(frame, options);
      if (entry != nullptr && !Accepts(*entry, frame, gathered)) entry = nullptr;  // The backend changed something.
    }
    if (entry == nullptr) return {PyErr_Occurred() != nullptr ? Progress::Kind::kEnded : Progress::Kind::kWhollyEager};
  }
  // A debugger or a coverage tool must see the user's lines run. The frame was still compiled, so that a test suite
  // gets the same errors from `fullgraph` and from its backend with such a tool as without.
  return bridge::IsWatchingLines() ? Progress{Progress::Kind::kEager} : RunEntry(*entry, gathered.values());
}

// Whether `torch.compiler.disable` made this wrapper, for all that it calls.
bool DisablesCallees(PyObject* function) {
  static PyObject* const mark = bridge::Intern("_torchdynamo_disable_recursive");
  PyObject* attributes = reinterpret_cast<PyFunctionObject*>(function)->func_dict;
  return attributes != nullptr && PyDict_GetItem(attributes, mark) == Py_True;
}

template <typename Run>
PyObject* RunEagerly(Progress::Kind kind, Run run) {
  if (kind == Progress::Kind::kEager) return run();
  const bridge::FrameHookScope unhooked(nullptr);
  const EagerRerun rerun;
  return run();
}

Progress AdvanceFrom(CodeState& code, StepResult at, PyObject* function, const CompileOptions& options) {
  if (at.site == nullptr) return {Progress::Kind::kEnded, std::move(at.value)};
  PyObject* state = at.value.get();
  const std::span values(PySequence_Fast_ITEMS(state), PyList_GET_SIZE(state));
  Progress progress = Advance({code, *at.site, function, values}, options, true);
  return progress.eager() && progress.site == nullptr ? Progress{progress.kind, std::move(at.value), at.site}
                                                      : progress;
}

Progress StepAndAdvance(CodeState& code, const Progress& from, PyObject* function, const CompileOptions& options) {
  return AdvanceFrom(code, RunStep(code, *from.site, function, from.value.get()), function, options);
}

}  // namespace

PyObject* Evaluator::Evaluate(bridge::PendingFrame frame) {
  const auto run = [&frame] { return frame.Run(); };
  if (hooked_depth >= kMaxHookedDepth) return RunEagerly(Progress::Kind::kWhollyEager, run);
  ++hooked_depth;
  const absl::Cleanup leave = [] { --hooked_depth; };

  auto* const code_object = reinterpret_cast<PyObject*>(frame.code());
  CodeState* code = CodeState::Of(frame.code());
  const bool is_root = code_object == root_code_;
  if (code == nullptr || (code->skipped && !is_root)) {
    return DisablesCallees(frame.function()) ? RunEagerly(Progress::Kind::kWhollyEager, run) : run();
  }

  Progress progress = Advance({*code, code->start(), frame.function(), frame.arguments()}, options_, is_root);
  if (progress.eager() && progress.site == nullptr) return RunEagerly(progress.kind, run);
  const Ref function = Ref::Borrow(frame.function());
  const Ref keep_code = Ref::Borrow(code_object);
  frame.Discard();
  while (progress.kind == Progress::Kind::kBroke) progress = StepAndAdvance(*code, progress, function.get(), options_);
  if (!progress.eager()) return progress.value.release();
  return RunEagerly(progress.kind,
                    [&] { return RunRest(*code, *progress.site, function.get(), progress.value.get()).release(); });
}

PyObject* Evaluator::Resume(bridge::ResumingFrame frame) {
  const auto run = [&frame] { return frame.Run(); };
  if (hooked_depth >= kMaxHookedDepth) return RunEagerly(Progress::Kind::kWhollyEager, run);
  ++hooked_depth;
  const absl::Cleanup leave = [] { --hooked_depth; };

  CodeState* code = CodeState::Of(frame.code());
  if (code == nullptr || !code->interrupted || options_.fullgraph) return run();
  Progress progress = AdvanceFrom(*code, ReadState(*code, frame), frame.function(), options_);
  while (progress.kind == Progress::Kind::kBroke && CanStepInGenerator(*code, *progress.site)) {
    progress = StepAndAdvance(*code, progress, frame.function(), options_);
  }
  if (progress.kind == Progress::Kind::kEnded) return frame.Throw();  // Only an error of ours ends it here.
  WriteState(*code, *progress.site, progress.value.get(), frame);
  return RunEagerly(progress.eager() ? progress.kind : Progress::Kind::kEager, run);
}

}  // namespace dynamo::runtime
