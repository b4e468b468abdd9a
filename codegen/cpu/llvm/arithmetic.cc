#include "codegen/cpu/llvm/arithmetic.h"

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "codegen/cpu/llvm/libm.h"

namespace dynamo::codegen::cpu::llvm {
namespace {

using graph::DType;
using graph::Scalar;
using graph::ScalarOp;
using kernel::Type;

// Writes operations whose operands have one type.
class Arithmetic {
 public:
  Arithmetic(IrWriter& ir, Type type) : ir_(ir), type_(type), is_signed_(graph::IsSignedInteger(type.dtype)) {}

  LLVMValueRef Cast(LLVMValueRef x, Type to) {
    LLVMTypeRef result = ir_.TypeOf(to);
    LLVMTypeRef half = IrWriter::WithLanes(LLVMHalfTypeInContext(ir_.context()), to.lanes);
    if (type_.dtype == DType::kF16) return Convert(LLVMFPExt, Convert(LLVMBitCast, x, half), result);
    if (to.dtype == DType::kF16) return Convert(LLVMBitCast, Convert(LLVMFPTrunc, x, half), result);
    if (to.dtype == DType::kBool) return Compare(ScalarOp::kNe, x, Constant(0));
    if (graph::IsFloat(type_.dtype)) {
      return graph::IsFloat(to.dtype) ? LLVMBuildFPCast(ir_.builder(), x, result, "") : FloatToInteger(x, to);
    }
    if (graph::IsFloat(to.dtype)) return Convert(is_signed_ ? LLVMSIToFP : LLVMUIToFP, x, result);
    return LLVMBuildIntCast2(ir_.builder(), x, result, is_signed_ ? 1 : 0, "");
  }

  LLVMValueRef Compare(ScalarOp op, LLVMValueRef x, LLVMValueRef y) {
    auto compare = [&](LLVMRealPredicate real, LLVMIntPredicate if_signed, LLVMIntPredicate if_unsigned) {
      if (graph::IsFloat(type_.dtype)) return LLVMBuildFCmp(ir_.builder(), real, x, y, "");
      return LLVMBuildICmp(ir_.builder(), is_signed_ ? if_signed : if_unsigned, x, y, "");
    };
    switch (op) {
        // clang-format off
      case ScalarOp::kEq: return compare(LLVMRealOEQ, LLVMIntEQ, LLVMIntEQ);
      case ScalarOp::kNe: return compare(LLVMRealUNE, LLVMIntNE, LLVMIntNE);
      case ScalarOp::kLt: return compare(LLVMRealOLT, LLVMIntSLT, LLVMIntULT);
      case ScalarOp::kLe: return compare(LLVMRealOLE, LLVMIntSLE, LLVMIntULE);
      case ScalarOp::kGt: return compare(LLVMRealOGT, LLVMIntSGT, LLVMIntUGT);
      case ScalarOp::kGe: return compare(LLVMRealOGE, LLVMIntSGE, LLVMIntUGE);
      default:            return nullptr;
        // clang-format on
    }
  }

  LLVMValueRef OnFloats(ScalarOp op, absl::Span<const LLVMValueRef> operands) {
    LLVMValueRef x = operands.front();
    LLVMValueRef y = operands.back();
    switch (op) {
        // clang-format off
      case ScalarOp::kNeg:      return LLVMBuildFNeg(ir_.builder(), x, "");
      case ScalarOp::kAbs:      return Intrinsic("llvm.fabs", {x});
      case ScalarOp::kAdd:      return Binary(LLVMFAdd, x, y);
      case ScalarOp::kSub:      return Binary(LLVMFSub, x, y);
      case ScalarOp::kMul:      return Binary(LLVMFMul, x, y);
      case ScalarOp::kDiv:      return Binary(LLVMFDiv, x, y);
      case ScalarOp::kMin:      return FloatExtremum(ScalarOp::kLt, x, y);
      case ScalarOp::kMax:      return FloatExtremum(ScalarOp::kGt, x, y);
      case ScalarOp::kFloor:    return Intrinsic("llvm.floor", {x});
      case ScalarOp::kCeil:     return Intrinsic("llvm.ceil", {x});
      case ScalarOp::kRound:    return Intrinsic("llvm.nearbyint", {x});
      case ScalarOp::kTrunc:    return Intrinsic("llvm.trunc", {x});
      case ScalarOp::kCopySign: return Intrinsic("llvm.copysign", {x, y});
      case ScalarOp::kSqrt:     return Intrinsic("llvm.sqrt", {x});
      default:                  return CallLibm(op, operands);
        // clang-format on
    }
  }

  // Bools count as unsigned integers of one bit.
  LLVMValueRef OnIntegers(ScalarOp op, LLVMValueRef x, LLVMValueRef y) {
    switch (op) {
        // clang-format off
      case ScalarOp::kNeg:        return Binary(LLVMSub, Constant(0), x);
      case ScalarOp::kAbs:        return is_signed_ ? Intrinsic("llvm.abs", {x, ir_.Constant({DType::kBool}, 0)}) : x;
      case ScalarOp::kAdd:        return Binary(LLVMAdd, x, y);
      case ScalarOp::kSub:        return Binary(LLVMSub, x, y);
      case ScalarOp::kMul:        return Binary(LLVMMul, x, y);
      case ScalarOp::kTruncDiv:   return Divide(is_signed_ ? LLVMSDiv : LLVMUDiv, x, y);
      case ScalarOp::kTruncMod:   return Divide(is_signed_ ? LLVMSRem : LLVMURem, x, y);
      case ScalarOp::kMin:        return Intrinsic(is_signed_ ? "llvm.smin" : "llvm.umin", {x, y});
      case ScalarOp::kMax:        return Intrinsic(is_signed_ ? "llvm.smax" : "llvm.umax", {x, y});
      case ScalarOp::kNot:        return LLVMBuildNot(ir_.builder(), x, "");
      case ScalarOp::kAnd:        return Binary(LLVMAnd, x, y);
      case ScalarOp::kOr:         return Binary(LLVMOr, x, y);
      case ScalarOp::kXor:        return Binary(LLVMXor, x, y);
      case ScalarOp::kShiftLeft:  return Shift(LLVMShl, x, y);
      case ScalarOp::kShiftRight: return Shift(is_signed_ ? LLVMAShr : LLVMLShr, x, y);
      default:                    return nullptr;
        // clang-format on
    }
  }

 private:
  LLVMValueRef Constant(int64_t value) { return ir_.Constant(type_, value); }
  LLVMValueRef Binary(LLVMOpcode op, LLVMValueRef x, LLVMValueRef y) {
    return LLVMBuildBinOp(ir_.builder(), op, x, y, "");
  }
  LLVMValueRef Convert(LLVMOpcode op, LLVMValueRef x, LLVMTypeRef to) {
    return LLVMBuildCast(ir_.builder(), op, x, to, "");
  }
  LLVMValueRef Intrinsic(std::string_view name, std::vector<LLVMValueRef> arguments) {
    return ir_.Intrinsic(name, {ir_.TypeOf(type_)}, std::move(arguments));
  }
  // Conditions on constants are folded as they are built, so a guard that cannot apply leaves no code.
  LLVMValueRef Guard(LLVMValueRef rare, LLVMValueRef instead, LLVMValueRef usual) {
    return LLVMIsNull(rare) != 0 ? usual : ir_.Select(rare, instead, usual);
  }

  LLVMValueRef FloatToInteger(LLVMValueRef x, Type to) {
    const DType through = to.dtype == DType::kI64 || to.dtype == DType::kU8 ? DType::kI64 : DType::kI32;
    const Type wide{through, false, to.lanes};
    LLVMValueRef limit = ir_.Constant(type_, Scalar::FromDouble(std::ldexp(1, 8 * graph::ByteSize(through) - 1)));
    LLVMValueRef fits = Compare(ScalarOp::kLt, Intrinsic("llvm.fabs", {x}), limit);
    LLVMValueRef integer =
        ir_.Select(fits, Convert(LLVMFPToSI, x, ir_.TypeOf(wide)), ir_.Constant(wide, Scalar::Lowest(through)));
    return LLVMBuildIntCast2(ir_.builder(), integer, ir_.TypeOf(to), 1, "");
  }

  // A comparison and a selection are one instruction, which already passes on a NaN in its second operand.
  LLVMValueRef FloatExtremum(ScalarOp better, LLVMValueRef x, LLVMValueRef y) {
    if (LLVMIsConstant(y) != 0) std::swap(x, y);
    LLVMValueRef is_nan = LLVMBuildFCmp(ir_.builder(), LLVMRealUNO, x, x, "");
    return Guard(is_nan, x, ir_.Select(Compare(better, x, y), x, y));
  }

  // Divides by 1 wherever the hardware would trap. That leaves remainders right as they are.
  LLVMValueRef Divide(LLVMOpcode op, LLVMValueRef x, LLVMValueRef y) {
    LLVMValueRef by_zero = Compare(ScalarOp::kEq, y, Constant(0));
    LLVMValueRef by_minus_one = is_signed_ ? Compare(ScalarOp::kEq, y, Constant(-1)) : by_zero;
    LLVMValueRef result = Binary(op, x, Guard(Binary(LLVMOr, by_zero, by_minus_one), Constant(1), y));
    if (op == LLVMSRem || op == LLVMURem) return result;
    if (is_signed_) result = Guard(by_minus_one, Binary(LLVMSub, Constant(0), x), result);
    return Guard(by_zero, Constant(0), result);
  }

  LLVMValueRef Shift(LLVMOpcode op, LLVMValueRef x, LLVMValueRef count) {
    LLVMValueRef most = Constant(8 * graph::ByteSize(type_.dtype) - 1);
    LLVMValueRef too_far = LLVMBuildICmp(ir_.builder(), LLVMIntUGT, count, most, "");
    LLVMValueRef shifted = Binary(op, x, Guard(too_far, most, count));
    return op == LLVMAShr ? shifted : Guard(too_far, Constant(0), shifted);
  }

  LLVMValueRef CallLibm(ScalarOp op, absl::Span<const LLVMValueRef> operands) {
    const std::string name = LibmName(op, type_.dtype);
    if (name.empty()) return nullptr;
    std::vector<LLVMTypeRef> parameters(operands.size(), ir_.TypeOf({type_.dtype}));
    LLVMTypeRef signature = LLVMFunctionType(parameters.front(), parameters.data(), parameters.size(), 0);
    LLVMValueRef callee = LLVMGetNamedFunction(ir_.module(), name.c_str());
    if (callee == nullptr) callee = LLVMAddFunction(ir_.module(), name.c_str(), signature);
    LLVMBuilderRef b = ir_.builder();
    std::vector<LLVMValueRef> arguments(operands.begin(), operands.end());
    auto call = [&] { return LLVMBuildCall2(b, signature, callee, arguments.data(), arguments.size(), ""); };
    if (type_.lanes == 1) return call();

    // A loop over the lanes, through memory, since no vector register survives a call anyway.
    std::vector<LLVMValueRef> slots;
    for (LLVMValueRef operand : operands) {
      slots.push_back(ir_.Allocate(ir_.TypeOf(type_), kernel::kScratchAlignment));
      LLVMSetAlignment(LLVMBuildStore(b, operand, slots.back()), kernel::kScratchAlignment);
    }
    LLVMBasicBlockRef before = ir_.current_block();
    LLVMBasicBlockRef loop = ir_.NewBlock();
    LLVMBasicBlockRef after = ir_.NewBlock();
    LLVMBuildBr(b, loop);
    ir_.Enter(loop);
    LLVMValueRef lane = ir_.Phi(ir_.Int64(0), before);
    auto element = [&](LLVMValueRef slot) { return LLVMBuildGEP2(b, parameters.front(), slot, &lane, 1, ""); };
    for (size_t i = 0; i < slots.size(); ++i) arguments[i] = LLVMBuildLoad2(b, parameters[i], element(slots[i]), "");
    LLVMValueRef result = call();
    LLVMBuildStore(b, result, element(slots.front()));
    LLVMValueRef next = Binary(LLVMAdd, lane, ir_.Int64(1));
    IrWriter::AddIncoming(lane, next, loop);
    LLVMBuildCondBr(b, LLVMBuildICmp(b, LLVMIntSLT, next, ir_.Int64(type_.lanes), ""), loop, after);
    ir_.Enter(after);
    LLVMValueRef results = LLVMBuildLoad2(b, ir_.TypeOf(type_), slots.front(), "");
    LLVMSetAlignment(results, kernel::kScratchAlignment);
    return results;
  }

  IrWriter& ir_;
  Type type_;
  bool is_signed_;
};

}  // namespace

LLVMValueRef WriteApply(IrWriter& ir, ScalarOp op, Type type, Type result, absl::Span<const LLVMValueRef> operands) {
  if (op == ScalarOp::kSelect) return ir.Select(operands[0], operands[1], operands[2]);
  Arithmetic arithmetic(ir, type);
  if (op == ScalarOp::kCast) return arithmetic.Cast(operands[0], result);
  if (LLVMValueRef truth = arithmetic.Compare(op, operands.front(), operands.back())) return truth;
  if (graph::IsFloat(type.dtype)) return arithmetic.OnFloats(op, operands);
  return arithmetic.OnIntegers(op, operands.front(), operands.back());
}

}  // namespace dynamo::codegen::cpu::llvm
