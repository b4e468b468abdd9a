// Scalar constants, and the table of operations that pointwise nodes apply.

#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "graph/dtype.h"

namespace dynamo::graph {

// One element of a computable type. It always holds a value that the type can represent.
class Scalar {
 public:
  // The i64 zero.
  Scalar() = default;

  // These convert `value` to `dtype` as ScalarOp::kCast does.
  static Scalar FromInt(std::int64_t value, DType dtype = DType::kI64);
  static Scalar FromDouble(double value, DType dtype = DType::kF64);
  static Scalar FromBool(bool value) { return FromInt(value ? 1 : 0, DType::kBool); }
  // The element whose bytes in memory are the low ByteSize(dtype) bytes of `bits`.
  static Scalar FromBits(std::uint64_t bits, DType dtype);
  // The least and greatest values of a type: infinities for floats.
  static Scalar Lowest(DType dtype);
  static Scalar Highest(DType dtype);

  DType dtype() const { return dtype_; }
  Scalar CastTo(DType dtype) const;
  std::int64_t AsInt() const { return IsFloat(dtype_) ? CastTo(DType::kI64).payload_ : payload_; }
  double AsDouble() const { return IsFloat(dtype_) ? std::bit_cast<double>(payload_) : static_cast<double>(payload_); }
  // The element as it lies in memory, zero-extended.
  std::uint64_t Bits() const;
  // Digits that read back to the same value; "true" or "false" for a bool.
  std::string ToString() const;

  // Identity, not IEEE equality: a NaN equals itself, and the two zeros differ.
  friend bool operator==(const Scalar&, const Scalar&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const Scalar& scalar) {
    return H::combine(std::move(state), scalar.dtype_, scalar.payload_);
  }

 private:
  Scalar(DType dtype, std::int64_t payload) : dtype_(dtype), payload_(payload) {}

  DType dtype_ = DType::kI64;
  std::int64_t payload_ = 0;  // An integer's value, or the bits of a float widened to double.
};

// Floats follow IEEE 754 and C's maths library. Integers wrap at their own width. No operation traps: an integer
// division or remainder by zero gives 0 (guard it with a check), and lowest / -1 wraps.
enum class ScalarOp : std::uint8_t {
  // Converts to the result's type. To bool is `!= 0`. To f16 or bf16 rounds to f32 first, then to nearest even.
  // Float to integer truncates as eager does on x86: through i64 for i64 and u8, through i32 for the rest, and a NaN
  // or a value outside that intermediate type gives its lowest value.
  kCast,
  kSelect,  // (bool condition, if true, if false)

  kNeg,
  kAbs,
  kAdd,
  kSub,
  kMul,
  kDiv,       // Floats only.
  kFloorDiv,  // Python's `//`. On floats too, where it is derived from fmod as in eager, and x // 0 is x / 0.
  kTruncDiv,  // C's `/`. Integers only.
  kFloorMod,  // Python's `%`: the divisor's sign. On floats: fmod, plus the divisor if nonzero with the wrong sign.
  kTruncMod,  // C's `%` and fmod: the dividend's sign.
  kPow,       // An integer to a negative power is 0, unless the base is 1 or -1.
  kMin,       // NaN if either operand is. Of two zeros, either.
  kMax,

  kNot,  // Bitwise on integers, logical on bools, like the next three.
  kAnd,
  kOr,
  kXor,
  kShiftLeft,   // A count that is negative or at least the width shifts every bit out.
  kShiftRight,  // Likewise. Arithmetic for signed types.

  kEq,
  kNe,
  kLt,
  kLe,
  kGt,
  kGe,

  kFloor,
  kCeil,
  kRound,  // Ties to even.
  kTrunc,
  kCopySign,
  kSqrt,
  kRsqrt,
  kExp,
  kExp2,
  kExpm1,
  kLog,
  kLog2,
  kLog10,
  kLog1p,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kAtan2,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  kErf,
  kErfc,
  kSigmoid,
};

// A set of computable types, as a mask of these bits.
using DTypeSet = std::uint8_t;
inline constexpr DTypeSet kBools = 1;
inline constexpr DTypeSet kIntegers = 2;
inline constexpr DTypeSet kFloats = 4;         // f32 and f64.
inline constexpr DTypeSet kStorageFloats = 8;  // f16 and bf16.
bool Contains(DTypeSet set, DType dtype);

struct ScalarOpInfo {
  enum class Result : std::uint8_t { kSameAsOperands, kBool, kDeclared };

  ScalarOp op;
  std::string_view name;
  int arity;
  DTypeSet operands;  // All operands have one type from this set, except that kSelect's first is a bool.
  Result result = Result::kSameAsOperands;
};

const ScalarOpInfo& Info(ScalarOp op);
std::span<const ScalarOpInfo> AllScalarOps();
inline std::string_view Name(ScalarOp op) { return Info(op).name; }
std::optional<ScalarOp> ScalarOpFromName(std::string_view name);

}  // namespace dynamo::graph
