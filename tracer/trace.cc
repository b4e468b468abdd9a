#include "tracer/trace.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "bridge/torch/modes.h"
#include "bytecode/liveness.h"
#include "tracer/builtins/registry.h"
#include "tracer/code.h"
#include "tracer/conditions.h"
#include "tracer/model/break_flag.h"
#include "tracer/model/dynamic_inputs.h"
#include "tracer/model/functions.h"
#include "tracer/model/iteration.h"
#include "tracer/model/library_types.h"
#include "tracer/model/sizes.h"
#include "tracer/model/slots.h"
#include "tracer/model/values.h"
#include "tracer/opcodes/interpreter.h"
#include "tracer/rebuild.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

using Outcome = Capture::Outcome;
using Register = side_effects::Replay::Register;

constexpr size_t kMaxRestarts = 100;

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
  Attempt(const TraceRequest& request, const DecodedCode& code, Capture& capture, Lessons& lessons, int64_t cut)
      : request_(request),
        capture_(capture),
        t_(capture.guards, recorder_, *request.history, lessons),
        frame_{.code = &code} {
    t_.settings = request.settings;
    t_.observer = request.observer;
    t_.cut = cut;
    t_.fullgraph = request.fullgraph;
    t_.last_chance = request.last_chance && !request.fullgraph;
    t_.wrapper_type = request.wrapper_type;
    t_.handling_outside = handled_.any();
    recorder_.SetRealInputs([this](int number) { return AsObject(t_.inputs[number])->real.get(); });
    if (t_.settings.capture_dynamic_output_shape_ops && !t_.settings.never_symbolic()) recorder_.MeasureSizes();
    capture.guards.SetLocator([this] { return UserPlace(); });
  }
  ~Attempt() { capture_.guards.SetLocator({}); }
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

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
    CD_TRY(CheckMarkedSizes(t_));
    const bool returns = frame_.state == Frame::State::kFinished;
    capture_.outcome = returns ? Outcome::kReturns : Outcome::kBreaks;
    Rebuilder rebuilder(t_, capture_.replay);
    capture_.replay.Return(returns ? CD_TRY(rebuilder.Build(result)) : CD_TRY(BuildState(rebuilder)));
    CD_TRY(rebuilder.Finish());
    CD_TRY(ReplayModes());
    if (recorder_.UsesCuda()) ExpectCudaModes(capture_.guards, cuda_modes_);
    if (capture_.report) IsBreakAnError(t_);  // For its guard: the entry must not serve a call that forbids its break.
    capture_.needs_fullgraph = t_.needs_fullgraph;
    capture_.mutated = std::move(t_.mutated);
    capture_.gathered = std::move(rebuilder.loaded());
    return FinishGraph(rebuilder.outputs());
  }

  Tracer& tracer() { return t_; }

 private:
  guards::GuardSet::Place UserPlace() const {
    const auto is_users = [](const Frame* frame) { return IsUserFile(frame->code->file); };
    const auto found = std::find_if(t_.frames.rbegin(), t_.frames.rend(), is_users);
    const Frame& frame = found != t_.frames.rend() ? **found : frame_;
    return {frame.code->object, frame.code->code.instructions[frame.index].position.line};
  }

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
    // CPython compiles some comprehensions so. A continuation would take the closure's own cell again.
    const auto replaces_free_cell = [&code](const bytecode::Instruction& in) {
      return in.op == bytecode::Op::kMakeCell && code.slots[in.arg].is_free;
    };
    if (std::ranges::any_of(code.code.instructions, replaces_free_cell)) {
      return t_.Break(Reason::kUnsupportedConstruct, "a comprehension that replaces a cell of the closure", 0);
    }
    const bytecode::Liveness liveness(code.code);
    bytecode::ResumePoint& point = capture_.resume = {.index = frame_.next};
    frame_.index = frame_.next;
    std::vector<Register> state;
    for (size_t i = 0; i < code.slots.size(); ++i) {
      const Ref& value = frame_.slots[i];
      const Object* object = value ? AsObject(value) : nullptr;
      const bool needless = object != nullptr && object->kind == Object::Kind::kGenerator &&
                            !liveness.IsLive(point.index, static_cast<int>(i));
      if (code.slots[i].is_cell && !value && liveness.IsLive(point.index, static_cast<int>(i))) {
        return t_.Break(Reason::kUnsupportedConstruct, "a break in a comprehension that hides a closure variable", 0);
      }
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
    for (const int symbol : recording->used_symbols) {
      const Object& number = *AsObject(t_.symbols[symbol].value);
      capture_.gathered.push_back(number.source);
      capture_.example_inputs.push_back(number.real);
    }
    capture_.recording = *std::move(recording);
    return kDone;
  }

  const TraceRequest& request_;
  Capture& capture_;
  HandledExceptionScope handled_;
  const bridge::CudaModes cuda_modes_ = bridge::CudaModes::Current();
  bridge::ModeRestorer modes_;
  Recorder recorder_;
  Tracer t_;
  Frame frame_;
};

// Whether CPython should take over the whole frame, since it was asked to, or a cut would only meet the obstacle again.
bool EndsCapture(const BreakReport& report) {
  return report.reason == Reason::kTooLong || report.reason == Reason::kModes ||
         (report.reason == Reason::kSkipFrame && report.stack.size() == 1);
}

// Whether the attempt stopped for a reason that is an error.
bool IsRefusal(Tracer& t, Reason reason) {
  if (reason == Reason::kMutatingBody || reason == Reason::kForbidden || reason == Reason::kFixedSize) return true;
  // An exception is the program's own business, and a cold cache passes. Neither is a graph break.
  if (reason == Reason::kRaises || reason == Reason::kColdCache) return false;
  // These only follow from an exception, from a break that was permitted, or from the recompile limit.
  const bool follows = reason == Reason::kHandedBack || reason == Reason::kKeepsChanging ||
                       (reason == Reason::kOutsideException && t.handling_outside);
  return t.fullgraph || (!follows && IsBreakAnError(t));
}

// The attempts at one frame.
class Analysis {
 public:
  explicit Analysis(const TraceRequest& request) : request_(request), code_(Decoded(request.code)) {
    ExpectModes(capture_.guards, modes_);
  }

  Capture Run() {
    while (!MakeAttempt()) {
    }
    capture_.restart_reasons = std::move(restart_reasons_);
    capture_.traced_code = std::move(lessons_.entered);
    return std::move(capture_);
  }

 private:
  struct Stop {
    BreakReport report;
    int64_t step = 0;
    bool refused = false;
  };

  // Returns whether the capture is final.
  bool MakeAttempt() {
    if (code_ == nullptr || !modes_.Obstacle().empty()) {
      return GiveUp({.reason = code_ == nullptr ? Reason::kUnsupportedConstruct : Reason::kModes,
                     .detail = code_ == nullptr ? "malformed bytecode" : std::string(modes_.Obstacle())},
                    request_.fullgraph);
    }
    Ref interruption;
    std::optional<Stop> stop = RunAttempt(interruption);
    if (interruption) {
      capture_ = {.outcome = Outcome::kInterrupted};
      PyErr_SetRaisedException(interruption.release());
    }
    return !stop || PlanRestart(*std::move(stop));
  }

  std::optional<Stop> RunAttempt(Ref& interruption) {
    Attempt attempt(request_, *code_, capture_, lessons_, cut_);
    const bool completed = attempt.Complete().ok();
    Tracer& t = attempt.tracer();
    ExpectSizes(t);
    if (completed) return std::nullopt;
    if (!t.stopped()) t.Break(Reason::kUnsupportedConstruct, bridge::TakeExceptionText(), 0);
    bridge::DropException();
    interruption = t.interruption;
    if (interruption || !t.report) return std::nullopt;
    // Later attempts only move the cut of a break that was permitted.
    if (t.report->reason == Reason::kFixedSize) capture_.report.reset();
    const bool refused = !capture_.report && IsRefusal(t, t.report->reason);
    if (!request_.fullgraph) IsBreakAnError(t);  // For its guard, should the frame run eagerly.
    return Stop{*t.report, t.break_step, refused};
  }

  // Returns true if there is none to be made.
  bool PlanRestart(Stop stop) {
    const std::string cause = stop.report.Cause();
    if (restart_reasons_.size() >= kMaxRestarts) {
      return GiveUp(
          {.reason = Reason::kTooManyRestarts, .detail = absl::StrCat(kMaxRestarts), .stack = stop.report.stack},
          stop.refused);
    }
    if (std::exchange(lessons_.retry, false)) return Restart(cause, std::move(capture_.report), {});
    BreakReport report = std::move(stop.report);
    if (capture_.report) {  // The first obstacle is the one to tell the user about.
      std::ranges::move(report.interrupted, std::back_inserter(capture_.report->interrupted));
      report = *std::move(capture_.report);
    }
    const bool progresses = stop.step > 0 && (cut_ < 0 || stop.step < cut_);
    if (request_.fullgraph || stop.refused || !progresses || EndsCapture(report)) {
      return GiveUp(std::move(report), stop.refused);
    }
    cut_ = stop.step;
    // What led to an exception stays guarded, so that a later call with good input is captured whole.
    guards::GuardSet kept = report.reason == Reason::kRaises ? std::move(capture_.guards) : guards::GuardSet();
    return Restart(cause, std::move(report), std::move(kept));
  }

  bool Restart(const std::string& cause, std::optional<BreakReport> report, guards::GuardSet guards) {
    restart_reasons_.push_back(cause);
    capture_ = {.report = std::move(report), .guards = std::move(guards)};
    ExpectModes(capture_.guards, modes_);
    return false;
  }

  bool GiveUp(BreakReport report, bool refused) {
    capture_ = {.outcome = refused ? Outcome::kRefused : Outcome::kEager,
                .report = std::move(report),
                .guards = std::move(capture_.guards),
                .needs_fullgraph = request_.fullgraph};
    return true;
  }

  const TraceRequest& request_;
  const DecodedCode* code_;
  const bridge::Modes modes_ = bridge::Modes::Current();
  Capture capture_;
  Lessons lessons_;
  std::vector<std::string> restart_reasons_;
  int64_t cut_ = -1;
};

}  // namespace

absl::Status Initialize() {
  if (!LoadLibraryTypes() || !InitializeObjectType()) return absl::InternalError(bridge::TakeExceptionText());
  LoadModels();
  return absl::OkStatus();
}

Capture Trace(const TraceRequest& request) { return Analysis(request).Run(); }

}  // namespace dynamo::tracer
