#include "oracle/scalar_semantics.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "graph/dtype.h"
#include "graph/scalar.h"
#include "oracle/element.h"

namespace dynamo::oracle {
namespace {

using graph::DType;
using graph::ScalarOp;
using enum graph::ScalarOp;

// Whether a truncated division's remainder shows that it rounded up.
template <typename T>
bool RoundedUp(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0);
}

double FloorDivide(double a, double b) {
  if (b == 0) return a / b;
  const double remainder = std::fmod(a, b);
  const double quotient = std::nearbyint((a - remainder) / b) - (RoundedUp(remainder, b) ? 1 : 0);
  return quotient == 0 ? std::copysign(0.0, a / b) : quotient;
}

double EvaluateFloat(ScalarOp op, double a, double b) {
  switch (op) {
    case kNeg:
      return -a;
    case kAbs:
      return std::abs(a);
    case kAdd:
      return a + b;
    case kSub:
      return a - b;
    case kMul:
      return a * b;
    case kDiv:
      return a / b;
    case kFloorDiv:
      return FloorDivide(a, b);
    case kFloorMod:
      return RoundedUp(std::fmod(a, b), b) ? std::fmod(a, b) + b : std::fmod(a, b);
    case kTruncMod:
      return std::fmod(a, b);
    case kPow:
      return std::pow(a, b);
    case kCopySign:
      return std::copysign(a, b);
    case kAtan2:
      return std::atan2(a, b);
    case kRsqrt:
      return 1 / std::sqrt(a);
    case kSigmoid:
      return 1 / (1 + std::exp(-a));
    case kFloor:
      return std::floor(a);
    case kCeil:
      return std::ceil(a);
    case kRound:
      return std::nearbyint(a);
    case kTrunc:
      return std::trunc(a);
    case kSqrt:
      return std::sqrt(a);
    case kExp:
      return std::exp(a);
    case kExp2:
      return std::exp2(a);
    case kExpm1:
      return std::expm1(a);
    case kLog:
      return std::log(a);
    case kLog2:
      return std::log2(a);
    case kLog10:
      return std::log10(a);
    case kLog1p:
      return std::log1p(a);
    case kSin:
      return std::sin(a);
    case kCos:
      return std::cos(a);
    case kTan:
      return std::tan(a);
    case kAsin:
      return std::asin(a);
    case kAcos:
      return std::acos(a);
    case kAtan:
      return std::atan(a);
    case kSinh:
      return std::sinh(a);
    case kCosh:
      return std::cosh(a);
    case kTanh:
      return std::tanh(a);
    case kAsinh:
      return std::asinh(a);
    case kAcosh:
      return std::acosh(a);
    case kAtanh:
      return std::atanh(a);
    case kErf:
      return std::erf(a);
    case kErfc:
      return std::erfc(a);
    default:
      return std::numeric_limits<double>::quiet_NaN();
  }
}

std::uint64_t Power(std::int64_t base, std::int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? Power(base, exponent & 1) : 0;
  if (exponent == 0) return 1;
  const std::uint64_t root = Power(base, exponent / 2);
  return root * root * (exponent % 2 == 1 ? base : 1);
}

// Has room for the product of two int64s, so only the caller wraps.
__extension__ using Wide = __int128;

Wide EvaluateInteger(ScalarOp op, DType dtype, Wide a, Wide b) {
  const bool shifts_out = b < 0 || b >= Wide{8} * ByteSize(dtype);
  switch (op) {
    case kNeg:
      return -a;
    case kAbs:
      return a < 0 ? -a : a;
    case kAdd:
      return a + b;
    case kSub:
      return a - b;
    case kMul:
      return a * b;
    case kFloorDiv:
      return b == 0 ? 0 : (a / b) - (RoundedUp(a % b, b) ? 1 : 0);
    case kTruncDiv:
      return b == 0 ? 0 : a / b;
    case kFloorMod:
      return b == 0 ? 0 : (a % b) + (RoundedUp(a % b, b) ? b : 0);
    case kTruncMod:
      return b == 0 ? 0 : a % b;
    case kPow:
      return Power(static_cast<std::int64_t>(a), static_cast<std::int64_t>(b));
    case kNot:
      return dtype == DType::kBool ? 1 - a : ~a;
    case kAnd:
      return a & b;
    case kOr:
      return a | b;
    case kXor:
      return a ^ b;
    case kShiftLeft:
      return shifts_out ? 0 : a << b;
    case kShiftRight:
      return a >> (shifts_out ? 64 : b);
    default:
      return 0;
  }
}

Number Truth(bool holds) { return holds ? 1 : 0; }

}  // namespace

Number Evaluate(ScalarOp op, DType dtype, Number a, Number b) {
  switch (op) {
    case kEq:
      return Truth(a == b);
    case kNe:
      return Truth(a != b);
    case kLt:
      return Truth(a < b);
    case kLe:
      return Truth(a <= b);
    case kGt:
      return Truth(a > b);
    case kGe:
      return Truth(a >= b);
    case kMin:
      return std::isunordered(a, b) ? kNaN : std::min(a, b);
    case kMax:
      return std::isunordered(a, b) ? kNaN : std::max(a, b);
    default:
      break;
  }
  if (IsFloat(dtype)) return EvaluateFloat(op, static_cast<double>(a), static_cast<double>(b));
  const Wide result = EvaluateInteger(op, dtype, static_cast<std::int64_t>(a), static_cast<std::int64_t>(b));
  return ToNumber(graph::Scalar::FromInt(static_cast<std::int64_t>(result), dtype));
}

}  // namespace dynamo::oracle
