#include "codegen/cpu/math/legalize.h"

#include <bit>
#include <cstdint>
#include <optional>

#include "codegen/cpu/math/functions.h"
#include "codegen/kernel/builder.h"

namespace dynamo::codegen::cpu::math {
namespace {

using kernel::Builder;
using kernel::DType;
using kernel::ScalarOp;
using kernel::Value;
using kernel::Values;

Value WidenBFloat(Builder& b, Value x) {
  return b.Bitcast(b.Cast(b.Bitcast(x, DType::kI16), DType::kI32) << 16, DType::kF32);
}

// Drops the low `count` bits, rounding to nearest even.
Value RoundOffBits(Value bits, int count) { return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count; }

Value NarrowToBFloat(Builder& b, Value x) {
  constexpr int kQuietNan = 0x7fc0;
  const Value bits = b.Select(Equal(x, x), RoundOffBits(b.Bitcast(x, DType::kI32), 16), kQuietNan);
  return b.Bitcast(b.Cast(bits, DType::kI16), DType::kBF16);
}

constexpr int kHalfInfinity = 0x7c00;
constexpr int kHalfSign = 0x8000;
constexpr int kHalfDroppedBits = 13;
constexpr int kHalfBiasDifference = (127 - 15) << 23;

Value WidenHalf(Builder& b, Value x) {
  const Value bits = b.Cast(b.Bitcast(x, DType::kI16), DType::kI32);
  const Value magnitude = bits & (kHalfSign - 1);
  const Value normal = (magnitude << kHalfDroppedBits) + kHalfBiasDifference;
  const Value denormal = b.Bitcast(b.Cast(magnitude, DType::kF32) * 0x1p-24, DType::kI32);
  const Value finite = b.Select(magnitude < 0x400, denormal, normal);
  const Value wide = b.Select(magnitude < kHalfInfinity, finite, normal + kHalfBiasDifference);
  return b.Bitcast(wide | ((bits & kHalfSign) << 16), DType::kF32);
}

Value NarrowToHalf(Builder& b, Value x) {
  constexpr int kQuietNan = 0x7e00;
  const Value magnitude = b.Apply(ScalarOp::kAbs, {x});
  const Value normal = RoundOffBits(b.Bitcast(magnitude, DType::kI32) - kHalfBiasDifference, kHalfDroppedBits);
  // The last place of 0.5 is that of a denormal half, so the addition does the rounding.
  const Value denormal = b.Bitcast(magnitude + 0.5, DType::kI32) - std::bit_cast<int32_t>(0.5F);
  const Value narrow = b.Select(magnitude < 0x1p-14, denormal, Min(normal, kHalfInfinity));
  const Value sign = (b.Bitcast(x, DType::kI32) >> 16) & kHalfSign;
  return b.Bitcast(b.Cast(b.Select(Equal(x, x), narrow, kQuietNan) | sign, DType::kI16), DType::kF16);
}

Value ExpandCast(Builder& b, Value x, DType to, const Target& target) {
  if (x.dtype() == DType::kBF16) return WidenBFloat(b, x);
  if (to == DType::kBF16) return NarrowToBFloat(b, x);
  if (target.isa != Isa::kPortable) return {};
  if (x.dtype() == DType::kF16) return WidenHalf(b, x);
  return to == DType::kF16 ? NarrowToHalf(b, x) : Value();
}

// Whether truncating division, which left `remainder`, rounded up.
Value RoundedUp(Value remainder, Value divisor) { return NotEqual(remainder, 0) & ((remainder < 0) ^ (divisor < 0)); }

std::optional<int> ConstantLog2(Value divisor) {
  const int64_t known = divisor.AsConstant().value_or(0);
  if (known <= 0 || !std::has_single_bit(static_cast<uint64_t>(known))) return std::nullopt;
  return std::countr_zero(static_cast<uint64_t>(known));
}

Value FloorMod(Builder& b, Value x, Value y) {
  if (ConstantLog2(y)) return x & (y - 1);
  const Value remainder = x % y;
  return b.Select(RoundedUp(remainder, y), remainder + y, remainder);
}

Value FloorDiv(Builder& b, Value x, Value y) {
  if (const std::optional<int> shift = ConstantLog2(y)) return x >> *shift;
  const Value remainder = x % y;
  const Value correction = b.Cast(RoundedUp(remainder, y), x.dtype());
  if (!graph::IsFloat(x.dtype())) return x / y - correction;
  // The quotient is an integer but for rounding, so take the nearest.
  const Value quotient = (x - remainder) / y - correction;
  const Value below = b.Apply(ScalarOp::kFloor, {quotient});
  const Value nearest = b.Select(quotient - below > 0.5, below + 1, below);
  const Value signed_zero = b.Apply(ScalarOp::kCopySign, {0, x / y});
  return b.Select(Equal(y, 0), x / y, b.Select(Equal(quotient, 0), signed_zero, nearest));
}

Value IntegerPow(Builder& b, Value base, Value exponent) {
  const int64_t known = exponent.AsConstant().value_or(-1);
  const int bits =
      known >= 0 ? static_cast<int>(std::bit_width(static_cast<uint64_t>(known))) : 8 * graph::ByteSize(base.dtype());
  const Value one = b.Constant(base.dtype(), 1, base.lanes());
  const Value power =
      b.For(0, bits, 1, {one, base, exponent}, [&](Value, const Values& carried) {
         const Value product = carried[0];
         const Value square = carried[1];
         const Value rest = carried[2];
         return Values{b.Select(Equal(rest & 1, 0), product, product * square), square * square, rest >> 1};
       }).front();
  // The loop is right for a base of 1 or -1 whatever the exponent's sign.
  return b.Select((exponent < 0) & NotEqual(b.Apply(ScalarOp::kAbs, {base}), 1), 0, power);
}

Value ExpandF32Function(ScalarOp op, const Values& operands, const Target& target) {
  const Value x = operands.front();
  const bool has_fma = target.isa != Isa::kPortable;
  switch (op) {
      // clang-format off
    case ScalarOp::kExp:     return Exp(x);
    case ScalarOp::kExp2:    return Exp2(x);
    case ScalarOp::kExpm1:   return Expm1(x);
    case ScalarOp::kLog:     return Log(x);
    case ScalarOp::kLog2:    return Log2(x);
    case ScalarOp::kLog1p:   return Log1p(x);
    case ScalarOp::kTanh:    return Tanh(x);
    case ScalarOp::kErf:     return Erf(x);
    case ScalarOp::kSin:     return has_fma ? Sin(x) : Value();
    case ScalarOp::kCos:     return has_fma ? Cos(x) : Value();
    case ScalarOp::kPow:     return Pow(x, operands[1]);
    default:                 return {};
      // clang-format on
  }
}

Value ExpandOp(ScalarOp op, DType result, const Values& operands, const Target& target) {
  const Value x = operands.front();
  Builder& b = x.builder();
  if (op == ScalarOp::kCast) return ExpandCast(b, x, result, target);
  if (op == ScalarOp::kFloorDiv) return FloorDiv(b, x, operands[1]);
  if (op == ScalarOp::kFloorMod) return FloorMod(b, x, operands[1]);
  if (op == ScalarOp::kPow && graph::IsInteger(result)) return IntegerPow(b, x, operands[1]);
  if (op == ScalarOp::kRsqrt) return 1 / b.Apply(ScalarOp::kSqrt, {x});
  if (op == ScalarOp::kSigmoid) return 1 / (1 + (result == DType::kF32 ? Exp(-x) : b.Apply(ScalarOp::kExp, {-x})));
  return result == DType::kF32 ? ExpandF32Function(op, operands, target) : Value();
}

}  // namespace

absl::StatusOr<kernel::Kernel> Legalize(const kernel::Kernel& kernel, const Target& target) {
  return Builder::Expand(kernel, [&](ScalarOp op, DType result, const Values& operands) {
    return ExpandOp(op, result, operands, target);
  });
}

}  // namespace dynamo::codegen::cpu::math
