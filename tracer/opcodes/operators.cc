// Attributes, items, operators and formatting.
#include "tracer/model/operators.h"

#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/exceptions.h"
#include "tracer/model/iteration.h"
#include "tracer/model/numbers.h"
#include "tracer/model/values.h"
#include "tracer/opcodes/handlers.h"

namespace dynamo::tracer {
namespace {

Done PushAttribute(Frame& frame, const Instruction& in, Ref attribute) {
  return (in.is_method ? PushCallable : Push)(frame, std::move(attribute));
}

Done LoadAttr(Tracer& t, Frame& frame, const Instruction& in) {
  return PushAttribute(frame, in, GetAttr(t, frame.Pop(), frame.code->Name(in.arg)));
}

Done LoadSuperAttr(Tracer& t, Frame& frame, const Instruction& in) {
  const std::vector<Ref> operands = frame.Pop(3);
  const bool shadowed = RealConstant(CD_TRY(Force(t, operands[0]))) != bridge::AsObject(&PySuper_Type);
  const Ref super =
      CD_TRY(Call(t, operands[0], shadowed && !in.super_has_args ? Args{} : Args{operands[1], operands[2]}));
  return PushAttribute(frame, in, GetAttr(t, super, frame.code->Name(in.arg)));
}

Done StoreAttr(Tracer& t, Frame& frame, const Instruction& in) {
  const std::vector<Ref> operands = frame.Pop(2);
  return SetAttr(t, operands[1], frame.code->Name(in.arg), operands[0]);
}

Done DeleteAttr(Tracer& t, Frame& frame, const Instruction& in) {
  return SetAttr(t, frame.Pop(), frame.code->Name(in.arg), nullptr);
}

Done BinarySubscr(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  const Ref key = frame.Pop();
  return Push(frame, GetItem(t, frame.Pop(), key));
}

Done StoreSubscr(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  const std::vector<Ref> operands = frame.Pop(3);
  return SetItem(t, operands[1], operands[2], operands[0]);
}

Done DeleteSubscr(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  const Ref key = frame.Pop();
  return SetItem(t, frame.Pop(), key, nullptr);
}

Done BuildSlice(Tracer& /*t*/, Frame& frame, const Instruction& in) {
  const Ref step = in.op == Op::kBuildSlice && in.arg == 3 ? frame.Pop() : None();
  const std::vector<Ref> bounds = frame.Pop(2);
  return Push(frame, Ref::Steal(PySlice_New(bounds[0].get(), bounds[1].get(), step.get())));
}

Done BinarySlice(Tracer& t, Frame& frame, const Instruction& in) {
  CD_TRY(BuildSlice(t, frame, in));
  return BinarySubscr(t, frame, in);
}

Done StoreSlice(Tracer& t, Frame& frame, const Instruction& in) {
  CD_TRY(BuildSlice(t, frame, in));
  return StoreSubscr(t, frame, in);
}

template <UnaryOperator kOperator>
Done UnaryOp(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  return Push(frame, Unary(t, kOperator, frame.Pop()));
}

Done UnaryNot(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  return Push(frame, Bool(!CD_TRY(Truth(t, frame.Pop()))));
}

Done BinaryOp(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref right = frame.Pop();
  return Push(frame, Binary(t, in.binary_operator, frame.Pop(), right, in.in_place));
}

Done CompareOp(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref right = frame.Pop();
  return Push(frame, Compare(t, static_cast<int>(in.comparison), frame.Pop(), right));
}

Done IsOp(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref right = frame.Pop();
  return Push(frame, Bool(CD_TRY(Is(t, frame.Pop(), right)) != (in.arg != 0)));
}

Done ContainsOp(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref container = frame.Pop();
  return Push(frame, Bool(CD_TRY(Contains(t, container, frame.Pop())) != (in.arg != 0)));
}

Done CallIntrinsic1(Tracer& t, Frame& frame, const Instruction& in) {
  switch (static_cast<bytecode::Intrinsic1>(in.arg)) {
    case bytecode::Intrinsic1::kUnaryPositive:
      return UnaryOp<UnaryOperator::kPositive>(t, frame, in);
    case bytecode::Intrinsic1::kListToTuple:
      return Push(frame, bridge::NewTuple(CD_TRY(Collect(t, frame.Pop()))));
    case bytecode::Intrinsic1::kStopIterationError:
      return Push(frame, ReplaceStopIteration(t, frame.Pop()));
    case bytecode::Intrinsic1::kTypeVar: {
      Args args = {frame.Pop()};
      args.keywords.push_back({Own(CD_NAME("infer_variance")), Bool(true)});
      return Push(frame, Call(t, Known(t, CD_TRY(bridge::Import("typing", "TypeVar")).get()), std::move(args)));
    }
    case bytecode::Intrinsic1::kSubscriptGeneric:
      return Push(frame, GetItem(t, Known(t, CD_TRY(bridge::Import("typing", "Generic")).get()), frame.Pop()));
    default:
      return t.Break(Reason::kUnsupportedConstruct, "variadic type parameters and `type` statements");
  }
}

Ref Convert(Tracer& t, Ref value, const Instruction& in) {
  switch (static_cast<bytecode::Conversion>(in.arg)) {
    case bytecode::Conversion::kStr:
      return ToStr(t, value);
    case bytecode::Conversion::kRepr:
      return ToRepr(t, value);
    case bytecode::Conversion::kAscii:
      return Native(t, PyObject_ASCII(value.get()));
    default:
      return value;
  }
}

Done ConvertValue(Tracer& t, Frame& frame, const Instruction& in) { return Push(frame, Convert(t, frame.Pop(), in)); }

Done FormatValue(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref specification = in.has_format_spec ? frame.Pop() : Own(CD_NAME(""));
  return Push(frame, Format(t, CD_TRY(Convert(t, frame.Pop(), in)), specification));
}

PyObject* Concatenate(PyObject* /*self*/, PyObject* pieces) { return PyUnicode_Join(CD_NAME(""), pieces); }

// A string that shows a varying number stays lazy too, so that a progress message is no reason to recompile.
Done BuildString(Tracer& t, Frame& frame, const Instruction& in) {
  Args pieces;
  pieces.positional = frame.Pop(in.arg);
  bool lazy = false;
  for (Ref& piece : pieces.positional) {
    const bool stays = AsObject(piece, Object::Kind::kLazy) != nullptr && TypeOf(t, piece) == &PyUnicode_Type;
    if (!stays) piece = CD_TRY(Unwrap(t, piece));
    lazy |= stays;
  }
  PyObject* concatenate = CFunction<"concatenate_strings", Concatenate>();
  return Push(frame, lazy ? Computed(t, concatenate, pieces, "{} + {} + ...") : CallNatively(t, concatenate, pieces));
}

}  // namespace

void AddOperatorHandlers(HandlerTable& table) {
  table[Op::kLoadAttr] = LoadAttr;
  table[Op::kLoadSuperAttr] = LoadSuperAttr;
  table[Op::kStoreAttr] = StoreAttr;
  table[Op::kDeleteAttr] = DeleteAttr;
  table[Op::kBinarySubscr] = BinarySubscr;
  table[Op::kStoreSubscr] = StoreSubscr;
  table[Op::kDeleteSubscr] = DeleteSubscr;
  table[Op::kBuildSlice] = BuildSlice;
  table[Op::kBinarySlice] = BinarySlice;
  table[Op::kStoreSlice] = StoreSlice;
  table[Op::kUnaryNegative] = UnaryOp<UnaryOperator::kNegative>;
  table[Op::kUnaryInvert] = UnaryOp<UnaryOperator::kInvert>;
  table[Op::kUnaryNot] = UnaryNot;
  table[Op::kBinaryOp] = BinaryOp;
  table[Op::kCompareOp] = CompareOp;
  table[Op::kIsOp] = IsOp;
  table[Op::kContainsOp] = ContainsOp;
  table[Op::kCallIntrinsic1] = CallIntrinsic1;
  table[Op::kConvertValue] = ConvertValue;
  table[Op::kFormatValue] = FormatValue;
  table[Op::kBuildString] = BuildString;
}

}  // namespace dynamo::tracer
