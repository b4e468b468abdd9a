#include "tracer/opcodes/interpreter.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "tracer/model/exceptions.h"
#include "tracer/model/iteration.h"
#include "tracer/opcodes/handlers.h"
#include "tracer/recording/recorder.h"
#include "tracer/trace_observer.h"

namespace dynamo::tracer {
namespace {

// Pure Python is far slower traced than run, so a trace earns more instructions only by recording operations.
constexpr int64_t kFreeInstructions = 1'000'000;
constexpr int64_t kInstructionsPerOperation = 1'000;
constexpr int64_t kMaxOperations = 100'000;
constexpr int64_t kInstructionsBetweenPolls = 1 << 12;

const HandlerTable& Handlers() {
  static const HandlerTable table = [] {
    HandlerTable filled;
    for (const auto add : {AddVariableHandlers, AddOperatorHandlers, AddContainerHandlers, AddCallHandlers,
                           AddControlFlowHandlers, AddExceptionHandlers, AddPatternHandlers, AddImportHandlers}) {
      add(filled);
    }
    return filled;
  }();
  return table;
}

Done Poll(Tracer& t) {
  if (PyErr_CheckSignals() < 0) return t.Interrupt();
  const auto operations = static_cast<int64_t>(t.recorder.call_count());
  if (operations > kMaxOperations) return t.Break(Reason::kTooLong, absl::StrCat(kMaxOperations, " operations"));
  if (t.instructions > kFreeInstructions + operations * kInstructionsPerOperation) {
    return t.Break(Reason::kTooLong, absl::StrCat(kFreeInstructions, " instructions, and ", kInstructionsPerOperation,
                                                  " more for each tensor operation"));
  }
  return kDone;
}

Done Execute(Tracer& t, Frame& frame) {
  frame.index = frame.next++;
  if (++t.instructions % kInstructionsBetweenPolls == 0) CD_TRY(Poll(t));
  const Instruction& in = frame.code->code.instructions[frame.index];
  if (t.observer != nullptr)
    t.observer->BeforeInstruction(frame.code->object, in, static_cast<int>(t.frames.size()) - 1);
  const Handler handler = Handlers()[in.op];
  if (handler == nullptr)
    return t.Break(Reason::kUnsupportedConstruct, absl::StrCat("the instruction ", bytecode::OpName(in.op)));
  CD_TRY(handler(t, frame, in));
  return t.unfinished.empty() ? Done(kDone) : CloseAbandoned(t);
}

// Sends the pending exception to the frame's handler. Fails, with it still pending, if there is none.
Done EnterHandler(Tracer& t, Frame& frame) {
  const Instruction& in = frame.code->code.instructions[frame.index];
  if (!in.handler) return Failure{};
  Ref exception = CD_TRY(TakeRaised(t));
  for (size_t i = in.handler->depth; i < frame.stack.size(); ++i) CD_TRY(RequireQuietDeath(t, frame.stack[i]));
  frame.stack.resize(in.handler->depth);
  if (in.handler->push_lasti) frame.Push(CD_TRY(bridge::NewInt(in.offset / 2)));
  frame.Push(std::move(exception));
  frame.next = in.handler->target;
  return kDone;
}

// A generator goes on in its own frame, which cannot begin in the middle of a word.
bool CanCutHere(const Frame& frame) {
  return (frame.code->object->co_flags & CO_GENERATOR) == 0 || frame.code->code.instructions[frame.next].start >= 0;
}

}  // namespace

Ref Run(Tracer& t, Frame& frame, bool throwing) {
  const bool compiled_frame = t.frames.empty();
  auto* code = reinterpret_cast<PyObject*>(frame.code->object);
  if (t.lessons.is_entered.insert(code).second) t.lessons.entered.push_back(Own(code));
  t.frames.push_back(&frame);
  const absl::Cleanup leave = [&t] { t.frames.pop_back(); };
  frame.state = Frame::State::kRunning;
  while (frame.state == Frame::State::kRunning) {
    if (compiled_frame && CanCutHere(frame) && ++t.step == t.cut) return None();
    if (!std::exchange(throwing, false) && Execute(t, frame).ok()) continue;
    if (!t.stopped() && EnterHandler(t, frame).ok()) continue;
    if (compiled_frame && !t.stopped()) {  // CPython raises it, with a real traceback.
      const Ref exception = CD_TRY(TakeRaised(t));
      return t.Break(Reason::kRaises, AsObject(exception)->type()->tp_name);
    }
    frame.state = Frame::State::kFinished;
    return {};
  }
  return frame.Pop();
}

}  // namespace dynamo::tracer
