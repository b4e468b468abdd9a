// `raise`, `try` and `with`.
#include "tracer/model/exceptions.h"

#include <algorithm>
#include <array>

#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/exception_groups.h"
#include "tracer/model/iteration.h"
#include "tracer/model/values.h"
#include "tracer/opcodes/handlers.h"

namespace dynamo::tracer {
namespace {

Done RaiseVarargs(Tracer& t, Frame& frame, const Instruction& in) {
  const std::vector<Ref> operands = frame.Pop(in.arg);
  if (!operands.empty()) return RaiseValue(t, operands[0], operands.size() > 1 ? operands[1].get() : nullptr);
  return t.handled ? Reraise(t, t.handled) : t.Break(Reason::kRaises, "the exception being handled");
}

Done ReraiseOp(Tracer& t, Frame& frame, const Instruction& /*in*/) { return Reraise(t, frame.Pop()); }

Done LoadAssertionError(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  return Push(frame, Constant(t, PyExc_AssertionError));
}

// CPython enters and leaves the handler of an exception that it raised itself, because the thread must know of it.
Done PushExcInfo(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  Ref exception = frame.Pop();
  if (AsObject(exception)->existed()) return t.Break(Reason::kHandedBack, "the exception");
  Ref saved = t.heap.New(Object::Kind::kInternal, bridge::AsType(PyExc_BaseException));
  AsObject(saved)->parts = {t.handled};
  SetHandled(t, exception);
  ++frame.open_handlers;
  frame.Push(std::move(saved));
  return Push(frame, std::move(exception));
}

Done PopExcept(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  if (frame.open_handlers == 0) return t.Break(Reason::kHandedBack, "the exception");
  --frame.open_handlers;
  SetHandled(t, AsObject(frame.Pop())->parts[0]);
  return kDone;
}

Done CheckExcMatch(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  const Ref pattern = frame.Pop();
  return Push(frame, Bool(CD_TRY(Matches(t, frame.Top(), pattern))));
}

Done CheckEgMatch(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  if (frame.open_handlers == 0) return t.Break(Reason::kHandedBack, "the exception");
  const std::vector<Ref> operands = frame.Pop(2);
  SplitGroup parts = CD_TRY(MatchClause(t, operands[0], operands[1]));
  if (parts.match.get() != Py_None) SetHandled(t, parts.match);
  frame.Push(std::move(parts.rest));
  return Push(frame, std::move(parts.match));
}

Done CallIntrinsic2(Tracer& t, Frame& frame, const Instruction& in) {
  const std::vector<Ref> operands = frame.Pop(2);
  switch (static_cast<bytecode::Intrinsic2>(in.arg)) {
    case bytecode::Intrinsic2::kPrepReraiseStar:
      if (frame.open_handlers == 0) return t.Break(Reason::kHandedBack, "the exception");
      return Push(frame, MergeOutcomes(t, operands[0], CD_TRY(Collect(t, operands[1]))));
    case bytecode::Intrinsic2::kSetFunctionTypeParams:
      CD_TRY(SetAttr(t, operands[0], CD_NAME("__type_params__"), operands[1]));
      return Push(frame, operands[0]);
    default:
      return t.Break(Reason::kUnsupportedConstruct, "bounds of type parameters");
  }
}

Done BeforeWith(Tracer& t, Frame& frame, const Instruction& in) {
  const bool is_async = in.op == Op::kBeforeAsyncWith;
  const Ref manager = frame.Pop();
  PyTypeObject* type = TypeOf(t, manager);
  const Ref enter = CD_TRY(Lookup(t, type, is_async ? CD_NAME("__aenter__") : CD_NAME("__enter__")));
  const Ref exit = CD_TRY(Lookup(t, type, is_async ? CD_NAME("__aexit__") : CD_NAME("__exit__")));
  if (!enter || !exit) {
    return Raise(PyExc_TypeError, "'%s' object does not support the %scontext manager protocol%s", type->tp_name,
                 is_async ? "asynchronous " : "",
                 !enter     ? ""
                 : is_async ? " (missed __aexit__ method)"
                            : " (missed __exit__ method)");
  }
  frame.Push(CD_TRY(Bind(t, exit, manager, type)));
  return Push(frame, CallMethod(t, enter, manager, {}));
}

Done LoadSpecial(Tracer& t, Frame& frame, const Instruction& in) {
  static const auto names = [] {
    std::array<PyObject*, std::size(bytecode::kSpecialMethods)> interned{};
    std::ranges::transform(bytecode::kSpecialMethods, interned.begin(), bridge::Intern);
    return interned;
  }();
  const Ref manager = frame.Pop();
  PyTypeObject* type = TypeOf(t, manager);
  const Ref method = CD_TRY(Lookup(t, type, names[in.arg]));
  if (method) return PushCallable(frame, Bind(t, method, manager, type));
  const bool is_async = in.arg >= 2;
  if (CD_TRY(Lookup(t, type, names[is_async ? 0 : 2]))) return BadCall(t);  // CPython may suggest the other protocol.
  return Raise(PyExc_TypeError, "'%N' object does not support the %scontext manager protocol (missed %U method)", type,
               is_async ? "asynchronous " : "", names[in.arg]);
}

Done WithExceptStart(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  const Value exception = frame.Top();
  if (frame.open_handlers == 0) return t.Break(Reason::kHandedBack, "the exception");
  Args args = {Constant(t, TypeOf(t, exception)), exception, NewTraceback(t)};
  // What kLoadSpecial leaves takes two entries.
  const bool is_pair = kBytecodeVersion >= bytecode::Version::k314;
  if (is_pair && frame.Top(4) != nullptr) args.Prepend(frame.Top(4));
  return Push(frame, Call(t, frame.Top(is_pair ? 5 : 4), std::move(args)));
}

}  // namespace

void AddExceptionHandlers(HandlerTable& table) {
  table[Op::kRaiseVarargs] = RaiseVarargs;
  table[Op::kReraise] = ReraiseOp;
  table[Op::kLoadAssertionError] = LoadAssertionError;
  table[Op::kPushExcInfo] = PushExcInfo;
  table[Op::kPopExcept] = PopExcept;
  table[Op::kCheckExcMatch] = CheckExcMatch;
  table[Op::kCheckEgMatch] = CheckEgMatch;
  table[Op::kCallIntrinsic2] = CallIntrinsic2;
  table[Op::kBeforeWith] = table[Op::kBeforeAsyncWith] = BeforeWith;
  table[Op::kLoadSpecial] = LoadSpecial;
  table[Op::kWithExceptStart] = WithExceptStart;
}

}  // namespace dynamo::tracer
