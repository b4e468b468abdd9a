#include "graph/scalar.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "graph/dtype.h"

namespace dynamo::graph {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// A 16-bit binary floating-point format.
struct ShortFormat {
  int fraction_bits;
  int bias;

  int max_exponent_field() const { return (2 * bias) + 1; }

  // The value of the last bit of numbers near `value`, as a power of two.
  int Quantum(double value) const { return std::max(std::ilogb(value), 1 - bias) - fraction_bits; }

  double Round(double value) const {
    if (value == 0 || !std::isfinite(value)) return value;
    const int quantum = Quantum(value);
    const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -quantum)), quantum);
    return std::abs(rounded) >= std::ldexp(1.0, bias + 1) ? std::copysign(kInfinity, value) : rounded;
  }

  std::uint64_t Encode(double value) const {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    const int infinity = max_exponent_field() << fraction_bits;
    if (std::isnan(value)) return infinity | (1 << (fraction_bits - 1));
    if (std::isinf(value)) return sign | infinity;
    if (value == 0) return sign;
    // A normal number's leading bit carries into the exponent field, which is therefore one too low here.
    const int quantum = Quantum(value);
    const int significand = static_cast<int>(std::ldexp(std::abs(value), -quantum));
    return sign | (((quantum + fraction_bits + bias - 1) << fraction_bits) + significand);
  }

  double Decode(std::uint64_t bits) const {
    const int field = static_cast<int>(bits >> fraction_bits) & max_exponent_field();
    const int fraction = static_cast<int>(bits) & ((1 << fraction_bits) - 1);
    const double sign = (bits & 0x8000) != 0 ? -1 : 1;
    if (field == max_exponent_field()) return fraction == 0 ? sign * kInfinity : kNaN;
    const int significand = field == 0 ? fraction : fraction + (1 << fraction_bits);
    return sign * std::ldexp(significand, std::max(field, 1) - bias - fraction_bits);
  }
};

ShortFormat FormatOf(DType dtype) { return dtype == DType::kF16 ? ShortFormat{10, 15} : ShortFormat{7, 127}; }

// Truncates as x86 does when converting to a signed integer of `bits` bits.
std::int64_t Truncate(double value, int bits) {
  const double limit = std::ldexp(1.0, bits - 1);
  return static_cast<std::int64_t>(value >= -limit && value < limit ? value : -limit);
}

using Result = ScalarOpInfo::Result;
constexpr DTypeSet kNumbers = kIntegers | kFloats;
constexpr DTypeSet kOrdered = kBools | kNumbers;
constexpr DTypeSet kBitwise = kBools | kIntegers;
constexpr DTypeSet kEverything = kOrdered | kStorageFloats;

constexpr ScalarOpInfo kScalarOps[] = {
    {ScalarOp::kCast, "cast", 1, kEverything, Result::kDeclared},
    {ScalarOp::kSelect, "select", 3, kEverything},
    {ScalarOp::kNeg, "neg", 1, kNumbers},
    {ScalarOp::kAbs, "abs", 1, kNumbers},
    {ScalarOp::kAdd, "add", 2, kNumbers},
    {ScalarOp::kSub, "sub", 2, kNumbers},
    {ScalarOp::kMul, "mul", 2, kNumbers},
    {ScalarOp::kDiv, "div", 2, kFloats},
    {ScalarOp::kFloorDiv, "floor_div", 2, kNumbers},
    {ScalarOp::kTruncDiv, "trunc_div", 2, kIntegers},
    {ScalarOp::kFloorMod, "floor_mod", 2, kNumbers},
    {ScalarOp::kTruncMod, "trunc_mod", 2, kNumbers},
    {ScalarOp::kPow, "pow", 2, kNumbers},
    {ScalarOp::kMin, "min", 2, kOrdered},
    {ScalarOp::kMax, "max", 2, kOrdered},
    {ScalarOp::kNot, "not", 1, kBitwise},
    {ScalarOp::kAnd, "and", 2, kBitwise},
    {ScalarOp::kOr, "or", 2, kBitwise},
    {ScalarOp::kXor, "xor", 2, kBitwise},
    {ScalarOp::kShiftLeft, "shift_left", 2, kIntegers},
    {ScalarOp::kShiftRight, "shift_right", 2, kIntegers},
    {ScalarOp::kEq, "eq", 2, kOrdered, Result::kBool},
    {ScalarOp::kNe, "ne", 2, kOrdered, Result::kBool},
    {ScalarOp::kLt, "lt", 2, kOrdered, Result::kBool},
    {ScalarOp::kLe, "le", 2, kOrdered, Result::kBool},
    {ScalarOp::kGt, "gt", 2, kOrdered, Result::kBool},
    {ScalarOp::kGe, "ge", 2, kOrdered, Result::kBool},
    {ScalarOp::kFloor, "floor", 1, kFloats},
    {ScalarOp::kCeil, "ceil", 1, kFloats},
    {ScalarOp::kRound, "round", 1, kFloats},
    {ScalarOp::kTrunc, "trunc", 1, kFloats},
    {ScalarOp::kCopySign, "copysign", 2, kFloats},
    {ScalarOp::kSqrt, "sqrt", 1, kFloats},
    {ScalarOp::kRsqrt, "rsqrt", 1, kFloats},
    {ScalarOp::kExp, "exp", 1, kFloats},
    {ScalarOp::kExp2, "exp2", 1, kFloats},
    {ScalarOp::kExpm1, "expm1", 1, kFloats},
    {ScalarOp::kLog, "log", 1, kFloats},
    {ScalarOp::kLog2, "log2", 1, kFloats},
    {ScalarOp::kLog10, "log10", 1, kFloats},
    {ScalarOp::kLog1p, "log1p", 1, kFloats},
    {ScalarOp::kSin, "sin", 1, kFloats},
    {ScalarOp::kCos, "cos", 1, kFloats},
    {ScalarOp::kTan, "tan", 1, kFloats},
    {ScalarOp::kAsin, "asin", 1, kFloats},
    {ScalarOp::kAcos, "acos", 1, kFloats},
    {ScalarOp::kAtan, "atan", 1, kFloats},
    {ScalarOp::kAtan2, "atan2", 2, kFloats},
    {ScalarOp::kSinh, "sinh", 1, kFloats},
    {ScalarOp::kCosh, "cosh", 1, kFloats},
    {ScalarOp::kTanh, "tanh", 1, kFloats},
    {ScalarOp::kAsinh, "asinh", 1, kFloats},
    {ScalarOp::kAcosh, "acosh", 1, kFloats},
    {ScalarOp::kAtanh, "atanh", 1, kFloats},
    {ScalarOp::kErf, "erf", 1, kFloats},
    {ScalarOp::kErfc, "erfc", 1, kFloats},
    {ScalarOp::kSigmoid, "sigmoid", 1, kFloats},
};

constexpr bool RowsFollowTheEnum() {
  for (std::size_t i = 0; i < std::size(kScalarOps); ++i) {
    if (static_cast<std::size_t>(kScalarOps[i].op) != i) return false;
  }
  return true;
}
static_assert(RowsFollowTheEnum());

}  // namespace

Scalar Scalar::FromInt(std::int64_t value, DType dtype) {
  if (dtype == DType::kF64) return FromDouble(static_cast<double>(value), dtype);
  if (IsFloat(dtype)) return FromDouble(static_cast<float>(value), dtype);
  switch (dtype) {
    case DType::kBool:
      return {dtype, value != 0 ? 1 : 0};
    case DType::kU8:
      return {dtype, static_cast<std::uint8_t>(value)};
    case DType::kI8:
      return {dtype, static_cast<std::int8_t>(value)};
    case DType::kI16:
      return {dtype, static_cast<std::int16_t>(value)};
    case DType::kI32:
      return {dtype, static_cast<std::int32_t>(value)};
    default:
      return {dtype, value};
  }
}

Scalar Scalar::FromDouble(double value, DType dtype) {
  if (dtype == DType::kBool) return FromBool(value != 0);
  if (!IsFloat(dtype)) return FromInt(Truncate(value, dtype == DType::kI64 || dtype == DType::kU8 ? 64 : 32), dtype);
  if (dtype != DType::kF64) value = static_cast<float>(value);
  if (IsStorageOnly(dtype)) value = FormatOf(dtype).Round(value);
  return {dtype, std::bit_cast<std::int64_t>(std::isnan(value) ? kNaN : value)};
}

Scalar Scalar::FromBits(std::uint64_t bits, DType dtype) {
  if (dtype == DType::kF64) return FromDouble(std::bit_cast<double>(bits), dtype);
  if (dtype == DType::kF32) return FromDouble(std::bit_cast<float>(static_cast<std::uint32_t>(bits)), dtype);
  if (IsStorageOnly(dtype)) return FromDouble(FormatOf(dtype).Decode(bits), dtype);
  return FromInt(static_cast<std::int64_t>(dtype == DType::kBool ? bits & 0xff : bits), dtype);
}

Scalar Scalar::Lowest(DType dtype) {
  if (IsFloat(dtype)) return FromDouble(-kInfinity, dtype);
  return FromInt(IsSignedInteger(dtype) ? ~Highest(dtype).payload_ : 0, dtype);
}

Scalar Scalar::Highest(DType dtype) {
  if (IsFloat(dtype)) return FromDouble(kInfinity, dtype);
  if (!IsSignedInteger(dtype)) return FromInt(-1, dtype);
  return FromInt(std::numeric_limits<std::int64_t>::max() >> (64 - (8 * ByteSize(dtype))), dtype);
}

Scalar Scalar::CastTo(DType dtype) const {
  return IsFloat(dtype_) ? FromDouble(AsDouble(), dtype) : FromInt(payload_, dtype);
}

std::uint64_t Scalar::Bits() const {
  if (dtype_ == DType::kF32) return std::bit_cast<std::uint32_t>(static_cast<float>(AsDouble()));
  if (IsStorageOnly(dtype_)) return FormatOf(dtype_).Encode(AsDouble());
  const auto bits = static_cast<std::uint64_t>(payload_);
  const int width = 8 * ByteSize(dtype_);
  return width >= 64 ? bits : bits & ((std::uint64_t{1} << width) - 1);
}

std::string Scalar::ToString() const {
  if (dtype_ == DType::kBool) return payload_ != 0 ? "true" : "false";
  if (!IsFloat(dtype_)) return std::to_string(payload_);
  char text[32];
  char* end = dtype_ == DType::kF64 ? std::to_chars(text, std::end(text), AsDouble()).ptr
                                    : std::to_chars(text, std::end(text), static_cast<float>(AsDouble())).ptr;
  return {text, end};
}

bool Contains(DTypeSet set, DType dtype) {
  if (dtype == DType::kBool) return (set & kBools) != 0;
  if (IsInteger(dtype)) return (set & kIntegers) != 0;
  if (IsStorageOnly(dtype)) return (set & kStorageFloats) != 0;
  return IsFloat(dtype) && (set & kFloats) != 0;
}

const ScalarOpInfo& Info(ScalarOp op) { return kScalarOps[static_cast<std::size_t>(op)]; }

std::span<const ScalarOpInfo> AllScalarOps() { return kScalarOps; }

std::optional<ScalarOp> ScalarOpFromName(std::string_view name) {
  for (const ScalarOpInfo& info : kScalarOps) {
    if (info.name == name) return info.op;
  }
  return std::nullopt;
}

}  // namespace dynamo::graph
