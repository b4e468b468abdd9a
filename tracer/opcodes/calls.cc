// Making functions, calling them, and leaving them.
#include "tracer/model/calls.h"

#include "tracer/model/containers.h"
#include "tracer/model/fields.h"
#include "tracer/model/functions.h"
#include "tracer/model/iteration.h"
#include "tracer/model/values.h"
#include "tracer/opcodes/handlers.h"

namespace dynamo::tracer {
namespace {

// The compiler passes annotations as a flat tuple of names and values.
Ref AnnotationDict(Tracer& t, Value pairs) {
  const Ref items = CD_TRY(Force(t, pairs));
  Ref dict = CD_TRY(Ref::Steal(PyDict_New()));
  for (size_t i = 0; i < ItemsOf(items).size(); i += 2)
    CD_TRY(DictStore(t, dict, ItemsOf(items)[i], ItemsOf(items)[i + 1]));
  return dict;
}

Done MakeFunction(Tracer& t, Frame& frame, const Instruction& in) {
  Ref function = CD_TRY(NewFunction(t, frame, frame.Pop()));
  Object& object = *AsObject(function);
  const auto has = [&in](int flag) { return (in.arg & flag) != 0; };
  if (has(bytecode::kFunctionHasClosure)) InitField(object, CD_FIELD(&PyFunction_Type, "__closure__"), frame.Pop());
  if (has(bytecode::kFunctionHasAnnotations)) {
    InitField(object, CD_FIELD(&PyFunction_Type, "__annotations__"), CD_TRY(AnnotationDict(t, frame.Pop())));
  }
  if (has(bytecode::kFunctionHasAnnotate)) InitField(object, CD_FIELD(&PyFunction_Type, "__annotate__"), frame.Pop());
  if (has(bytecode::kFunctionHasKwDefaults))
    InitField(object, CD_FIELD(&PyFunction_Type, "__kwdefaults__"), frame.Pop());
  if (has(bytecode::kFunctionHasDefaults)) InitField(object, CD_FIELD(&PyFunction_Type, "__defaults__"), frame.Pop());
  return Push(frame, std::move(function));
}

// The inverse of PushCallable().
Ref PopCallable(Frame& frame) {
  Ref upper = frame.Pop();
  Ref lower = frame.Pop();
  return upper ? std::move(upper) : std::move(lower);
}

Done CallOp(Tracer& t, Frame& frame, const Instruction& in) {
  Args args;
  size_t positional = in.arg;
  if (in.kw_names >= 0) {
    const std::span names = ItemsOf(frame.code->Constant(in.kw_names));
    std::vector<Ref> values = frame.Pop(names.size());
    for (size_t i = 0; i < names.size(); ++i) args.keywords.push_back({Own(names[i]), std::move(values[i])});
    positional -= names.size();
  }
  const bool has_self = frame.Top(positional + 1) != nullptr && frame.Top(positional + 2) != nullptr;
  args.positional = frame.Pop(positional + static_cast<size_t>(has_self));
  const Ref callable = has_self ? frame.Pop() : PopCallable(frame);
  // A loop over unlike layers would need a graph for each. Called by CPython, each gets entries of its own.
  const Object* lazy = t.last_chance && t.frames.size() == 1 ? AsObject(callable, Object::Kind::kLazy) : nullptr;
  if (lazy != nullptr && t.guards.source(lazy->source).kind == guards::Source::Kind::kLocal) {
    return t.Break(Reason::kKeepsChanging, t.guards.NameOf(lazy->source));
  }
  return Push(frame, Call(t, callable, std::move(args)));
}

Done CallFunctionEx(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref keywords = in.arg % 2 != 0 ? frame.Pop() : Ref();
  const Ref iterable = frame.Pop();
  if (!CD_TRY(IsIterable(t, iterable))) return BadCall(t);
  Args args;
  args.positional = CD_TRY(Collect(t, iterable));
  if (keywords) CD_TRY(AddKeywords(t, keywords, args));
  return Push(frame, Call(t, PopCallable(frame), std::move(args)));
}

// The compiled frame may be that of a real generator, which only CPython can suspend or finish.
bool IsRealGenerator(const Tracer& t, const Frame& frame) {
  return t.frames.size() == 1 && (frame.code->object->co_flags & CO_GENERATOR) != 0;
}

Done Return(Tracer& t, Frame& frame, const Instruction& in) {
  if (IsRealGenerator(t, frame)) return t.Break(Reason::kHandedBack, "the generator");
  if (in.op == Op::kReturnConst) frame.Push(Own(frame.code->Constant(in.arg)));
  frame.state = Frame::State::kFinished;
  return kDone;
}

Done Suspend(Tracer& t, Frame& frame, const Instruction& in) {
  if (IsRealGenerator(t, frame)) return t.Break(Reason::kHandedBack, "the generator");
  if (in.op == Op::kReturnGenerator) frame.Push(None());
  frame.state = Frame::State::kSuspended;
  return kDone;
}

}  // namespace

void AddCallHandlers(HandlerTable& table) {
  table[Op::kMakeFunction] = MakeFunction;
  table[Op::kCall] = CallOp;
  table[Op::kCallFunctionEx] = CallFunctionEx;
  table[Op::kReturnValue] = table[Op::kReturnConst] = Return;
  table[Op::kReturnGenerator] = table[Op::kYieldValue] = Suspend;
}

}  // namespace dynamo::tracer
