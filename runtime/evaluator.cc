#include "runtime/evaluator.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "bridge/torch/modes.h"
#include "runtime/backends/journal.h"
#include "runtime/cached_call.h"
#include "runtime/compile_lock.h"
#include "runtime/continuations.h"
#include "runtime/convert_frame.h"
#include "runtime/entry_runner.h"
#include "runtime/frame_callback.h"
#include "runtime/generated_code.h"
#include "runtime/hook_depth.h"
#include "runtime/hooks.h"
#include "runtime/log.h"
#include "runtime/recompiles.h"
#include "runtime/settings.h"
#include "runtime/skip_rules.h"
#include "runtime/wrappers.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using Kind = Progress::Kind;

// An entry to run, or else how CPython takes over. A failure is kEnded.
struct Choice {
  std::shared_ptr<CacheEntry> entry;
  Kind otherwise = Kind::kEager;
};

void NoteSkip(CodeState& code, const char* reason) {
  ThisThreadsTally().last_skip_reason = reason;
  if (std::exchange(code.skip_logged, true)) return;
  const bridge::FrameHookScope unhooked(nullptr);
  Log("dynamo", Level::kInfo, [&] { return absl::StrCat("Skipping ", DescribeCode(*code.code()), ": ", reason, "."); });
}

Choice FindEntry(const FrameAtSite& frame, const Policy& policy, OwnedValues& gathered) {
  std::vector<std::shared_ptr<CacheEntry>>& entries = frame.site.entries;
  for (size_t i = 0; i < entries.size(); ++i) {  // A guard that calls Python may let another thread change the list.
    std::shared_ptr<CacheEntry> entry = entries[i];
    if (!policy.run_only && !entry->Serves(policy.options)) continue;
    const std::optional<bool> passes = entry->guarded_code ? PassesForeignGuard(frame, *entry, i)
                                                           : Accepts(*entry, frame.function, frame.values, gathered);
    if (!passes) return {.otherwise = Kind::kEnded};
    if (!*passes) continue;
    if (i > 0 && i < entries.size()) std::rotate(entries.begin(), entries.begin() + i, entries.begin() + i + 1);
    return {std::move(entry)};
  }
  return {};
}

const char* WhyNotCompiled(const FrameAtSite& frame, const Policy& policy) {
  const Settings& settings = CurrentSettings();
  PyCodeObject* code = frame.code.code();
  if (settings.disable) return "config.disable is set";
  if (!settings.debug_function.empty() && settings.debug_function != bridge::Str(code->co_name)) {
    return "TORCHDYNAMO_DEBUG_FUNCTION names another function";
  }
  // Under `fullgraph` the trace is refused instead, before anything runs.
  if (!policy.options.fullgraph && bridge::Modes::Current().Get(bridge::Modes::kDispatchMode) != 0) {
    return "a TorchDispatchMode is active";
  }
  const bool always_try =
      frame.site.point || frame.code.interrupted || reinterpret_cast<PyObject*>(code) == policy.root_code;
  return always_try ? nullptr : WhySkipped(frame.function, frame.values);
}

Choice RefuseToCompile(const FrameAtSite& frame, const CompileOptions& options) {
  const std::vector<Miss> misses = ExplainMisses(frame, options);
  PyErr_SetString(PyExc_RuntimeError,
                  absl::StrCat("The stance is fail_on_recompile, and a recompile of ", DescribeCode(*frame.code.code()),
                               " is needed", misses.empty() ? ": it has no entry yet." : ":", Describe(misses))
                      .c_str());
  return {.otherwise = Kind::kEnded};
}

Choice HandleMiss(const FrameAtSite& frame, const Policy& policy, OwnedValues& gathered) {
  const Stance::Kind stance = TheHooks().stance.kind;
  if (policy.run_only || stance == Stance::Kind::kEagerOnRecompile) return {};
  if (const char* reason = WhyNotCompiled(frame, policy)) {
    NoteSkip(frame.code, reason);
    return {};
  }
  if (stance == Stance::Kind::kFailOnRecompile) return RefuseToCompile(frame, policy.options);

  const CompileLock lock;
  Choice choice = FindEntry(frame, policy, gathered);  // Another thread may have compiled it meanwhile.
  if (choice.entry != nullptr || choice.otherwise == Kind::kEnded) return choice;
  const bool delays = stance == Stance::Kind::kEagerThenCompile || stance == Stance::Kind::kAotEagerThenCompile;
  const bool rehearses = delays && !std::exchange(frame.site.seen, true);
  std::shared_ptr<CacheEntry> entry = (rehearses ? RehearseFrame : ConvertFrame)(frame, policy.options);
  if (PyErr_Occurred() != nullptr) return {.otherwise = Kind::kEnded};
  if (rehearses && (entry == nullptr || stance == Stance::Kind::kEagerThenCompile)) return {};
  ++ThisThreadsTally().frames_served;
  // The guards fail only if the backend has changed something.
  const bool usable = entry != nullptr && Accepts(*entry, frame.function, frame.values, gathered);
  return usable ? Choice{std::move(entry)} : Choice{.otherwise = Kind::kWhollyEager};
}

// `state` is null at the frame's start.
Progress Advance(const FrameAtSite& frame, const Policy& policy, PyObject* state) {
  std::shared_ptr<CacheEntry> entry;
  ProfiledRegion region;
  {
    const bridge::FrameHookScope unhooked(nullptr);
    OwnedValues gathered;
    Choice choice = FindEntry(frame, policy, gathered);
    if (choice.entry == nullptr && choice.otherwise != Kind::kEnded) choice = HandleMiss(frame, policy, gathered);
    if (choice.entry == nullptr) return {choice.otherwise};
    entry = std::move(choice.entry);
    ++ThisThreadsTally().frames_served;
    // A debugger or a coverage tool must see the user's lines run. The frame was still compiled, so that a test suite
    // gets the same errors from `fullgraph` and from its backend with such a tool as without.
    if (bridge::IsWatchingLines()) return {Kind::kEager};
    if (!region.Begin(*entry)) return {};
    if (!entry->runs_code) {
      Progress progress = RunEntry(*entry, gathered.values());
      return region.End() ? std::move(progress) : Progress{};
    }
  }
  const HookDepth depth;  // In a loop with a break, each replacement calls the next.
  Progress progress = depth.exceeded() ? Progress{Kind::kWhollyEager}
                                       : Progress{Kind::kEnded, RunReplacement(frame, Ref(entry->code).get(), state)};
  return region.End() ? std::move(progress) : Progress{};
}

template <typename Run>
PyObject* RunEagerly(Kind kind, Run run) {
  if (kind == Kind::kEager) return run();
  const bridge::FrameHookScope unhooked(nullptr);
  const EagerRerun rerun;
  return run();
}

Progress AdvanceFrom(CodeState& code, StepResult at, PyObject* function, const Policy& policy) {
  if (at.site == nullptr) return {Kind::kEnded, std::move(at.value)};
  PyObject* state = at.value.get();
  const std::span values(PySequence_Fast_ITEMS(state), PyList_GET_SIZE(state));
  Progress progress = Advance({code, *at.site, function, values}, policy, state);
  return progress.eager() && progress.site == nullptr ? Progress{progress.kind, std::move(at.value), at.site}
                                                      : progress;
}

// Runs a frame that has left its start to its end.
PyObject* Finish(CodeState& code, Progress progress, PyObject* function, const Policy& policy) {
  while (progress.kind == Kind::kBroke) {
    progress = AdvanceFrom(code, RunStep(code, *progress.site, function, progress.value.get()), function, policy);
  }
  if (!progress.eager()) return progress.value.release();
  return RunEagerly(progress.kind,
                    [&] { return RunRest(code, *progress.site, function, progress.value.get()).release(); });
}

}  // namespace

ThreadTally& ThisThreadsTally() {
  thread_local ThreadTally tally;
  return tally;
}

PyObject* Evaluator::Evaluate(bridge::PendingFrame frame) {
  const auto run = [&frame] { return frame.Run(); };
  const HookDepth depth;
  if (depth.exceeded()) {
    ++ThisThreadsTally().frames_served;  // Depth is no reason for `fullgraph` to fail.
    return RunEagerly(Kind::kWhollyEager, run);
  }

  auto* const code_object = reinterpret_cast<PyObject*>(frame.code());
  CodeState* code = CodeState::Of(frame.code());
  if (TakeDisabledCall(frame.function()) || code == nullptr || IsStandIn(frame.function())) return run();
  if (code_object != policy_.root_code && (code->skip_reason != nullptr || code->skipped_by_callback)) {
    if (!code->skip_logged && code->skip_reason != nullptr) NoteSkip(*code, code->skip_reason);
    return RunSkipped(frame);
  }

  Progress progress = Advance({*code, code->start(), frame.function(), frame.arguments()}, policy_, nullptr);
  if (progress.eager() && progress.site == nullptr) return RunEagerly(progress.kind, run);
  const Ref function = Ref::Borrow(frame.function());
  const Ref keep_code = Ref::Borrow(code_object);
  frame.Discard();
  return Finish(*code, std::move(progress), function.get(), policy_);
}

PyObject* Evaluator::Resume(bridge::ResumingFrame frame) {
  const auto run = [&frame] { return frame.Run(); };
  const HookDepth depth;
  if (depth.exceeded()) return RunEagerly(Kind::kWhollyEager, run);

  CodeState* code = CodeState::Of(frame.code());
  if (code == nullptr || !code->interrupted || policy_.options.fullgraph) return run();
  Progress progress = AdvanceFrom(*code, ReadState(*code, frame), frame.function(), policy_);
  while (progress.kind == Kind::kBroke && CanStepInGenerator(*code, *progress.site)) {
    StepResult next = RunStep(*code, *progress.site, frame.function(), progress.value.get());
    while (next.site != nullptr && !CanResumeGeneratorAt(*code, *next.site)) {
      next = RunStep(*code, *next.site, frame.function(), next.value.get());
    }
    progress = AdvanceFrom(*code, std::move(next), frame.function(), policy_);
  }
  if (progress.kind == Kind::kEnded) return frame.Throw();  // Only an error of ours ends it here.
  WriteState(*code, *progress.site, progress.value.get(), frame);
  return RunEagerly(progress.eager() ? progress.kind : Kind::kEager, run);
}

Ref FinishFrame(const FrameAtSite& frame, const std::shared_ptr<CacheEntry>& entry, PyObject* state) {
  Progress progress{Kind::kWhollyEager};
  if (entry != nullptr) {
    const bridge::FrameHookScope unhooked(nullptr);
    OwnedValues gathered;
    if (Accepts(*entry, frame.function, frame.values, gathered)) progress = RunEntry(*entry, gathered.values());
  }
  if (progress.eager() && progress.site == nullptr) {
    if (state == nullptr) {
      return Ref::Steal(RunEagerly(Kind::kWhollyEager, [&] {
        return CallWithValues(frame.function, *frame.code.code(), frame.values).release();
      }));
    }
    progress = {progress.kind, Ref::Borrow(state), &frame.site};
  }
  const Policy policy{.options = entry != nullptr ? entry->options : CompileOptions{}};
  return Ref::Steal(Finish(frame.code, std::move(progress), frame.function, policy));
}

}  // namespace dynamo::runtime
