// Jumps, loops, `yield from` and `await`.
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/exceptions.h"
#include "tracer/model/iteration.h"
#include "tracer/model/operators.h"
#include "tracer/model/values.h"
#include "tracer/opcodes/handlers.h"

namespace dynamo::tracer {
namespace {

Done JumpIf(bool taken, Frame& frame, const Instruction& in) {
  if (taken) frame.next = bytecode::JumpSuccessor(in);
  return kDone;
}

Done Jump(Tracer& /*t*/, Frame& frame, const Instruction& in) { return JumpIf(true, frame, in); }

Done BranchOnTruth(Tracer& t, Frame& frame, const Instruction& in) {
  return JumpIf(CD_TRY(Truth(t, frame.Pop())) == (in.op == Op::kPopJumpIfTrue), frame, in);
}

Done BranchOnNone(Tracer& t, Frame& frame, const Instruction& in) {
  return JumpIf(IsNone(t, frame.Pop()) == (in.op == Op::kPopJumpIfNone), frame, in);
}

Done GetIter(Tracer& t, Frame& frame, const Instruction& /*in*/) { return Push(frame, Iterate(t, frame.Pop())); }

Done ForIter(Tracer& t, Frame& frame, const Instruction& in) {
  if (Ref item = CD_TRY(Next(t, frame.Top()))) return Push(frame, std::move(item));
  frame.Pop();
  return Jump(t, frame, in);
}

Done EndFor(Tracer& /*t*/, Frame& frame, const Instruction& /*in*/) {
  frame.Pop(2);
  return kDone;
}

Ref Awaitable(Tracer& t, Value value) {
  const Object* generator = AsObject(value, Object::Kind::kGenerator);
  const int awaitable = CO_COROUTINE | CO_ITERABLE_COROUTINE;
  if (generator != nullptr && (generator->frame->code->object->co_flags & awaitable) != 0) return Own(value);
  Ref iterator = CD_TRY(CallSpecial(t, value, CD_NAME("__await__")));
  return iterator ? iterator : BadCall(t);
}

Done GetAwaitable(Tracer& t, Frame& frame, const Instruction& /*in*/) { return Push(frame, Awaitable(t, frame.Pop())); }

Done GetAiter(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  Ref iterator = CD_TRY(CallSpecial(t, frame.Pop(), CD_NAME("__aiter__")));
  return Push(frame, iterator ? std::move(iterator) : BadCall(t));
}

Done GetAnext(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  const Ref next = CD_TRY(CallSpecial(t, frame.Top(), CD_NAME("__anext__")));
  return Push(frame, next ? Awaitable(t, next) : BadCall(t));
}

Done EndAsyncFor(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  const Ref exception = frame.Pop(2)[1];
  return IsA(t, exception, bridge::AsType(PyExc_StopAsyncIteration)) ? Done(kDone) : Reraise(t, exception);
}

Done SendOp(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref sent = frame.Pop();
  Resumption next = CD_TRY(Send(t, frame.Top(), sent));
  if (next.finished && in.has_no_end) frame.Pop();
  frame.Push(std::move(next.value));
  return JumpIf(next.finished, frame, in);
}

Done EndSend(Tracer& /*t*/, Frame& frame, const Instruction& /*in*/) { return Push(frame, frame.Pop(2)[1]); }

Done CleanupThrow(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  const Ref exception = frame.Pop(3)[2];
  if (!IsA(t, exception, bridge::AsType(PyExc_StopIteration))) return Reraise(t, exception);
  frame.Push(None());
  return Push(frame, GetAttr(t, exception, CD_NAME("value")));
}

}  // namespace

void AddControlFlowHandlers(HandlerTable& table) {
  table[Op::kJumpForward] = table[Op::kJumpBackward] = table[Op::kJumpBackwardNoInterrupt] = Jump;
  table[Op::kPopJumpIfTrue] = table[Op::kPopJumpIfFalse] = BranchOnTruth;
  table[Op::kPopJumpIfNone] = table[Op::kPopJumpIfNotNone] = BranchOnNone;
  table[Op::kGetIter] = table[Op::kGetYieldFromIter] = GetIter;
  table[Op::kForIter] = ForIter;
  table[Op::kEndFor] = EndFor;
  table[Op::kGetAwaitable] = GetAwaitable;
  table[Op::kGetAiter] = GetAiter;
  table[Op::kGetAnext] = GetAnext;
  table[Op::kEndAsyncFor] = EndAsyncFor;
  table[Op::kSend] = SendOp;
  table[Op::kEndSend] = EndSend;
  table[Op::kCleanupThrow] = CleanupThrow;
}

}  // namespace dynamo::tracer
