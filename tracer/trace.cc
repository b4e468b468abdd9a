#include "tracer/trace.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "bridge/torch/modes.h"
#include "bytecode/liveness.h"
#include "tracer/builtins/registry.h"
#include "tracer/code.h"
#include "tracer/model/functions.h"
#include "tracer/model/iteration.h"
#include "tracer/model/library_types.h"
#include "tracer/model/slots.h"
#include "tracer/model/values.h"
#include "tracer/opcodes/interpreter.h"
#include "tracer/rebuild.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

using Outcome = Capture::Outcome;
using Register = side_effects::Replay::Register;

constexpr int kMaxRestarts = 100;

// Hides from the trace the exception that the thread is really handling.
class HandledExceptionScope {
 public:
  HandledExceptionScope()
      : any_(static_cast<bool>(Ref::Steal(PyErr_GetHandledException()))),
        slot_(PyThreadState_Get()->exc_info->exc_value),
        saved_(std::exchange(slot_, nullptr)) {}
  ~HandledExceptionScope() { Py_XSETREF(slot_, saved_); }
  HandledExceptionScope(const HandledExceptionScope&) = delete;
  HandledExceptionScope& operator=(const HandledExceptionScope&) = delete;

  bool any() const { return any_; }

 private:
  bool any_;
  PyObject*& slot_;
  PyObject* saved_;
};

// One run of the tracer over the frame, up to its end or to a given step.
class Attempt {
 public:
  Attempt(const TraceRequest& request, const DecodedCode& code, Capture& capture, int64_t cut)
      : request_(request), capture_(capture), t_(capture.guards, recorder_, *request.history), frame_{.code = &code} {
    t_.cut = cut;
    t_.fullgraph = request.fullgraph;
    t_.last_chance = request.last_chance && !request.fullgraph;
    t_.wrapper_type = request.wrapper_type;
    t_.handling_outside = handled_.any();
  }

  // Fills in the capture. After a failure, tracer() says why.
  Done Complete() {
    CD_TRY(EnterFrame());
    const Ref result = CD_TRY(Run(t_, frame_));
    t_.frames = {&frame_};  // For the reports of what follows.
    if (frame_.state == Frame::State::kFinished) frame_.slots.clear();
    CD_TRY(CloseAbandoned(t_));
    if (!t_.unfinished.empty()) {
      return t_.Break(Reason::kFinalizer, "An unfinished generator", AsObject(t_.unfinished.front())->birth);
    }
    if (!t_.open_scopes.empty()) {
      const Object& scope = *AsObject(t_.open_scopes.front());
      return t_.Break(Reason::kEscapingValue, absl::StrCat("A ", scope.type()->tp_name), scope.birth);
    }
    const bool returns = frame_.state == Frame::State::kFinished;
    capture_.outcome = returns ? Outcome::kReturns : Outcome::kBreaks;
    Rebuilder rebuilder(t_, capture_.replay, request_.fullgraph);
    capture_.replay.Return(returns ? CD_TRY(rebuilder.Build(result)) : CD_TRY(BuildState(rebuilder)));
    CD_TRY(rebuilder.Finish());
    CD_TRY(ReplayModes());
    capture_.gathered = std::move(rebuilder.loaded());
    return FinishGraph(rebuilder.outputs());
  }

  Tracer& tracer() { return t_; }

 private:
  Done EnterFrame() {
    const DecodedCode& code = *frame_.code;
    frame_.function = Existing(t_, request_.function, t_.guards.Function(code.name));
    frame_.slots.resize(code.slots.size());
    Py_ssize_t next = 0;
    const auto take = [&](std::string_view name) {
      const Py_ssize_t index = next++;
      return Lazy(t_, request_.values[index], t_.guards.Local(index, name));
    };
    const bytecode::ResumePoint* point = request_.point;
    for (size_t i = 0; i < code.slots.size(); ++i) {
      const bool given =
          point == nullptr ? i < request_.values.size() : !code.slots[i].is_free && !point->null_slots[i];
      if (given) frame_.slots[i] = take(code.slots[i].name);
    }
    if (point == nullptr) return kDone;
    for (size_t i = 0; i < point->null_stack.size(); ++i) {
      frame_.Push(point->null_stack[i] ? Ref() : take(absl::StrCat("<stack ", i, ">")));
    }
    t_.resumed_stack = frame_.stack;
    frame_.index = frame_.next = point->index;
    return CopyClosure(t_, frame_);
  }

  // Locals stay even if they are dead, so that objects live as long as in eager and debuggers see them. The exception
  // is a dead one that would force an earlier break.
  Maybe<Register> BuildState(Rebuilder& rebuilder) {
    const DecodedCode& code = *frame_.code;
    const bytecode::Liveness liveness(code.code);
    bytecode::ResumePoint& point = capture_.resume = {.index = frame_.next};
    frame_.index = frame_.next;
    std::vector<Register> state;
    for (size_t i = 0; i < code.slots.size(); ++i) {
      const Ref& value = frame_.slots[i];
      const Object* object = value ? AsObject(value) : nullptr;
      const bool needless = object != nullptr && object->kind == Object::Kind::kGenerator &&
                            !liveness.IsLive(point.index, static_cast<int>(i));
      point.null_slots.push_back(!code.slots[i].is_free && (!value || needless));
      if (!code.slots[i].is_free && !point.null_slots.back()) state.push_back(CD_TRY(rebuilder.Build(value)));
    }
    for (const Ref& value : frame_.stack) {
      point.null_stack.push_back(!value);
      if (value) state.push_back(CD_TRY(rebuilder.Build(value)));
    }
    return capture_.replay.List(state);
  }

  Done ReplayModes() {
    side_effects::Replay& replay = capture_.replay;
    for (const auto& [function, arguments] : t_.mode_changes) {
      std::vector<Register> registers;
      registers.reserve(arguments.size());
      for (const Ref& argument : arguments) registers.push_back(replay.Constant(argument.get()));
      replay.Call(function.get(), registers);
    }
    for (int i = 0; i < t_.autocast_depth; ++i) {
      replay.Call(CD_TRY(bridge::Import("torch", "autocast_increment_nesting")).get(), {});
    }
    return kDone;
  }

  Done FinishGraph(const std::vector<PyObject*>& outputs) {
    if (recorder_.call_count() == 0 && outputs.empty()) return kDone;
    absl::StatusOr<Recording> recording = recorder_.Finish(outputs);
    if (!recording.ok()) return t_.Break(Reason::kTensorOperation, std::string(recording.status().message()), 0);
    for (const int input : recording->used_inputs) {
      const Object& tensor = *AsObject(t_.inputs[input]);
      capture_.gathered.push_back(tensor.source);
      capture_.example_inputs.push_back(tensor.real);
    }
    capture_.recording = *std::move(recording);
    return kDone;
  }

  const TraceRequest& request_;
  Capture& capture_;
  HandledExceptionScope handled_;
  bridge::ModeRestorer modes_;
  Recorder recorder_;
  Tracer t_;
  Frame frame_;
};

void GuardModes(guards::GuardSet& guards, const bridge::Modes& modes) {
  guards.Expect("PyTorch's modes are unchanged",
                {.holds = [modes] { return bridge::Modes::Current() == modes; },
                 .explain = [modes] { return modes.Describe(bridge::Modes::Current()); }});
}

// Whether CPython should take over the whole frame, since a cut would only meet the same obstacle again.
bool EndsCapture(Reason reason) {
  return reason == Reason::kTooLong || reason == Reason::kMutatingBody || reason == Reason::kModes;
}

Capture Uncaptured(Capture capture, BreakReport report, bool fullgraph) {
  // An exception is the program's own business, and a cold cache passes. Neither is a graph break.
  const bool refused = (fullgraph && report.reason != Reason::kRaises && report.reason != Reason::kColdCache) ||
                       report.reason == Reason::kMutatingBody;
  return {.outcome = refused ? Outcome::kRefused : Outcome::kEager,
          .report = std::move(report),
          .guards = std::move(capture.guards)};
}

}  // namespace

absl::Status Initialize() {
  if (!LoadLibraryTypes() || !InitializeObjectType()) return absl::InternalError(bridge::TakeExceptionText());
  LoadModels();
  return absl::OkStatus();
}

Capture Trace(const TraceRequest& request) {
  const bridge::Modes modes = bridge::Modes::Current();
  Capture capture;
  GuardModes(capture.guards, modes);
  const DecodedCode* code = Decoded(request.code);
  if (code == nullptr || !modes.Obstacle().empty()) {
    BreakReport report{.reason = code == nullptr ? Reason::kUnsupportedConstruct : Reason::kModes,
                       .detail = code == nullptr ? "malformed bytecode" : std::string(modes.Obstacle())};
    return Uncaptured(std::move(capture), std::move(report), request.fullgraph);
  }

  int64_t cut = -1;
  for (int restarts = 0;; ++restarts) {
    BreakReport report;
    int64_t step = 0;
    {
      Attempt attempt(request, *code, capture, cut);
      if (attempt.Complete().ok()) return capture;
      Tracer& t = attempt.tracer();
      if (!t.stopped()) t.Break(Reason::kUnsupportedConstruct, bridge::TakeExceptionText(), 0);
      bridge::DropException();
      if (t.interruption) {
        PyErr_SetRaisedException(t.interruption.release());
        return {.outcome = Outcome::kInterrupted};
      }
      report = *t.report;
      step = t.break_step;
    }
    // Later attempts only move the cut; the first obstacle is the one to tell the user about.
    if (capture.report) {
      std::ranges::move(report.interrupted, std::back_inserter(capture.report->interrupted));
      report = *std::move(capture.report);
    }
    const bool progresses = step > 0 && (cut < 0 || step < cut) && restarts < kMaxRestarts;
    if (request.fullgraph || !progresses || EndsCapture(report.reason)) {
      return Uncaptured(std::move(capture), std::move(report), request.fullgraph);
    }
    // What led to an exception stays guarded, so that a later call with good input is captured whole.
    const bool keeps_guards = report.reason == Reason::kRaises;
    capture = {.report = std::move(report), .guards = keeps_guards ? std::move(capture.guards) : guards::GuardSet()};
    GuardModes(capture.guards, modes);
    cut = step;
  }
}

}  // namespace dynamo::tracer
