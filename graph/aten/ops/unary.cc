// Mathematical functions and predicates of one tensor.

#include <cmath>
#include <limits>
#include <numbers>

#include "graph/aten/ops/families.h"

namespace dynamo::graph::aten {
namespace {

using enum ScalarOp;
using enum TypeRule;

constexpr double kPi = std::numbers::pi;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <ScalarOp kOp>
constexpr PointwiseRow Function(std::string_view name) {
  return {name, 1, kIntToFloat, kAnyType, Unary<kOp>};
}

template <ScalarOp kOp>
Expr Rounding(const In& x) {
  return IsFloat(x.a.dtype()) ? Apply(kOp, x.a) : x.a;
}

Expr RoundToDecimals(const In& x) {
  const double decimals = x.site.Float(1);
  const Scalar power = Scalar::FromDouble(std::pow(10, std::abs(decimals)));
  return decimals < 0 ? Apply(kRound, x.a / power) * power : Apply(kRound, x.a * power) / power;
}

Expr Sign(const In& x) {
  const DType dtype = x.a.dtype();
  return dtype == DType::kBool ? x.a : (x.a > 0).To(dtype) - (x.a < 0).To(dtype);
}

Expr SignBit(const In& x) { return IsFloat(x.a.dtype()) ? Apply(kCopySign, 1, x.a) < 0 : x.a < 0; }

Expr Logit(const In& x) {
  Expr p = x.a;
  if (x.site.Has(1) && x.site.Float(1) >= 0) {
    const Expr eps = x.site.Constant(x.site.Float(1), p.dtype());
    p = Where(p < eps, eps, AtMost(p, 1 - eps));
  }
  return Log(p / (1 - p));
}

Expr NanToNum(const In& x) {
  const DType dtype = x.site.result_dtype();
  if (!IsFloat(dtype)) return x.a;
  const double largest = Scalar::FromBits(Scalar::Highest(dtype).Bits() - 1, dtype).AsDouble();
  const auto given = [&](int i, double otherwise) { return x.site.Has(i) ? x.site.Float(i) : otherwise; };
  const Expr finite = Where(Eq(x.a, kInfinity), given(2, largest), Where(Eq(x.a, -kInfinity), given(3, -largest), x.a));
  return Where(IsNan(x.a), given(1, 0), finite);
}

Expr Entropy(const In& x) { return Where(x.a < 0, -kInfinity, Where(Eq(x.a, 0), 0, -x.a * Log(x.a))); }

// Eager answers at once for integers, and for floats compares the magnitude with a number.
Layout IsInfLayout(const Args& args, SizeSpan sizes, DType common) {
  if (!IsFloat(common)) return FollowSelf(args, sizes, common);
  return ElementwiseLayout(sizes, {FollowOperands(args, sizes, common), Layout{}});
}

constexpr PointwiseRow kRows[] = {
    Function<kAcos>("acos"),
    Function<kAcosh>("acosh"),
    Function<kAsin>("asin"),
    Function<kAsinh>("asinh"),
    Function<kAtan>("atan"),
    Function<kAtanh>("atanh"),
    Function<kCos>("cos"),
    Function<kCosh>("cosh"),
    Function<kErf>("erf"),
    Function<kErfc>("erfc"),
    Function<kExp>("exp"),
    Function<kExp2>("exp2"),
    Function<kExpm1>("expm1"),
    Function<kLog>("log"),
    Function<kLog10>("log10"),
    Function<kLog1p>("log1p"),
    Function<kLog2>("log2"),
    Function<kRsqrt>("rsqrt"),
    Function<kSigmoid>("sigmoid"),
    Function<kSin>("sin"),
    Function<kSinh>("sinh"),
    Function<kSqrt>("sqrt"),
    Function<kTan>("tan"),
    Function<kTanh>("tanh"),
    {"reciprocal", 1, kIntToFloat, kAnyType, [](const In& x) { return 1 / x.a; }},
    {"sinc", 1, kIntToFloat, kAnyType,
     [](const In& x) { return Where(Eq(x.a, 0), 1, Apply(kSin, x.a * kPi) / (x.a * kPi)); }},
    {"logit", 1, kIntToFloat, kAnyType, Logit},
    {"special_entr", 1, kIntToFloat, kAnyType, Entropy},
    {"deg2rad", 1, kIntToFloat, kAnyType, [](const In& x) { return x.a * (kPi / 180); }, nullptr, FollowSelf},
    {"rad2deg", 1, kIntToFloat, kAnyType, [](const In& x) { return x.a * (180 / kPi); }, nullptr, FollowSelf},
    {"angle", 1, kIntToFloat, kAnyType,
     [](const In& x) { return Where(IsNan(x.a), x.a, (x.a < 0).To(x.a.dtype()) * kPi); }},
    {"digamma erfinv i0 lgamma special_i0e special_i1 special_i1e", 1, kIntToFloat},

    {"abs", 1, kCommon, kNumbers, Unary<kAbs>},
    {"neg", 1, kCommon, kNumbers, Unary<kNeg>},
    {"sign sgn", 1, kCommon, kAnyType, Sign},
    {"ceil", 1, kCommon, kNumbers, Rounding<kCeil>},
    {"floor", 1, kCommon, kNumbers, Rounding<kFloor>},
    {"trunc", 1, kCommon, kNumbers, Rounding<kTrunc>},
    {"round", 1, kCommon, kNumbers, Rounding<kRound>},
    {"round.decimals", 1, kCommon, kAnyFloat, RoundToDecimals},
    {"frac", 1, kCommon, kAnyFloat, [](const In& x) { return x.a - Apply(kTrunc, x.a); }},
    {"nan_to_num", 1, kCommon, kAnyType, NanToNum, nullptr, FollowSelf},
    {"bitwise_not", 1, kCommon, kIntegral, Unary<kNot>},

    {"logical_not", 1, kLogical, kAnyType, Unary<kNot>},
    {"signbit", 1, kPredicate, kAnyType, SignBit},
    {"isnan", 1, kPredicate, kAnyType, [](const In& x) { return IsNan(x.a); }},
    {"isinf", 1, kPredicate, kAnyType, [](const In& x) { return IsInf(x.a); }, nullptr, IsInfLayout},
    {"isposinf", 1, kPredicate, kAnyType, [](const In& x) { return IsInf(x.a) & (x.a > 0); }},
    {"isneginf", 1, kPredicate, kAnyType, [](const In& x) { return IsInf(x.a) & (x.a < 0); }},
};

}  // namespace

std::span<const PointwiseRow> UnaryRows() { return kRows; }

}  // namespace dynamo::graph::aten
