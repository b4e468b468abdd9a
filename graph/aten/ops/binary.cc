// Arithmetic, comparisons and logic on two or three operands.

#include <cmath>
#include <numbers>

#include "graph/aten/ops/families.h"

namespace dynamo::graph::aten {
namespace {

using enum ScalarOp;
using enum TypeRule;

void CheckAlpha(const Args& args, DType common) {
  const Scalar alpha = args.Number(2);
  Require(alpha.dtype() != DType::kBool || common == DType::kBool, "a bool alpha needs bool operands");
  Require(IsFloat(common) || !IsFloat(alpha.dtype()), "a float alpha needs float operands");
  RequireFits(alpha, common);
}

void CheckSubtraction(const Args& args, DType common) {
  for (int i : {0, 1}) Require(args.CommonType(i, i + 1) != DType::kBool, "bools cannot be subtracted");
  CheckAlpha(args, common);
  Cover(args.Number(2) != Scalar::Lowest(DType::kI64), "eager's negation of alpha overflows");
  RequireFits(Scalar::FromDouble(-args.Float(2)), common == DType::kU8 ? DType::kI16 : common);
}

Scalar Alpha(const In& x) { return x.site.Number(2).CastTo(x.site.result_dtype()); }

// Eager adds with alpha negated, and an integer 0 has no negative.
Expr Subtract(const In& x, Expr a, Expr b) {
  const bool is_unsigned_zero = !IsFloat(x.site.Number(2).dtype()) && x.site.Float(2) == 0;
  return Apply(is_unsigned_zero ? kAdd : kSub, a, Scaled(b, Alpha(x)));
}

Layout FollowReversed(const Args& args, SizeSpan sizes, DType common) {
  return ElementwiseLayout(sizes, {OperandLayout(args, 1, common), OperandLayout(args, 0, common)});
}

template <ScalarOp kOp>
Expr Division(const In& x) {
  // On a GPU, eager gives some number and no error.
  if (!IsFloat(x.b.dtype()) && !x.site.OnCuda()) Check(Ne(x.b, 0));
  return Apply(kOp, x.a, x.b);
}

// Without a mode this is true division, whose type rule differs.
void CheckRoundingMode(const Args& args, DType common) {
  Cover(args.Has(2) || IsFloat(common), "true division of integers with an explicit mode of None");
  Require(!args.Has(2) || args.Text(2) == "floor" || args.Text(2) == "trunc", "unknown rounding mode");
  Require(common != DType::kBool, "bools cannot be divided");
}

Expr RoundedDivision(const In& x) {
  if (!x.site.Has(2)) return x.a / x.b;
  if (x.site.Text(2) == "floor") return Division<kFloorDiv>(x);
  if (!IsFloat(x.a.dtype())) return Division<kTruncDiv>(x);
  const bool by_scalar = Product(x.b.sizes()) == 1;
  return Apply(kTrunc, by_scalar ? x.a / x.b : (x.a / x.b).To(x.site.result_dtype()).Wide());
}

void CheckPower(const Args& args, DType common) {
  Cover(common != DType::kBool, "a power of bools");
  if (args.IsTensor(1)) return;
  Require(IsFloat(common) || args.Float(1) >= 0, "integers to negative powers are not allowed");
  RequireFits(args.Number(1), common);
}

Layout PowerLayout(const Args& args, SizeSpan sizes, DType common) {
  if (args.IsTensor(1)) return args.IsTensor(0) ? FollowTensors(args, sizes, common) : InFormat(sizes);
  return FollowTensors(args, sizes, common);
}

Expr Power(const In& x) {
  if (x.site.IsTensor(1)) return Pow(x.a, x.b);
  const double exponent = x.site.Float(1);
  if (exponent == 0) return x.site.Constant(1, x.a.dtype());
  if (exponent == 1) return x.a;
  if (exponent == 2) return x.a * x.a;
  if (exponent == 3) return x.a * x.a * x.a;
  if (exponent == -2) return 1 / (x.a * x.a);
  // Eager's f16 kernel has no such shortcuts, and pow differs from them at -inf and -0.
  if (x.site.result_dtype() == DType::kF16) return Pow(x.a, x.b);
  if (exponent == 0.5) return Sqrt(x.a);
  if (exponent == -0.5) return Rsqrt(x.a);
  return exponent == -1 ? 1 / x.a : Pow(x.a, x.b);
}

// Scaling by the greater magnitude keeps the square from overflowing.
Expr Hypot(const In& x) {
  const Expr large = Maximum(Abs(x.a), Abs(x.b));
  const Expr ratio = Minimum(Abs(x.a), Abs(x.b)) / large;
  const Expr length = Where(Eq(large, 0), 0, large * Sqrt(1 + ratio * ratio));
  return Where(IsInf(x.a), Abs(x.a), Where(IsInf(x.b), Abs(x.b), length));
}

Expr LogAddExp(const In& x, ScalarOp exponential, double log_of_e) {
  const Expr rest = Log1p(Apply(exponential, -Abs(x.a - x.b))) * log_of_e;
  return Where(IsInf(x.a) & Eq(x.a, x.b), x.a, Maximum(x.a, x.b) + rest);
}

template <ScalarOp kLogarithm>
Expr TimesLogarithm(const In& x) {
  const Expr logarithm = Apply(kLogarithm, x.b).To(x.site.result_dtype()).Wide();  // Eager rounds it.
  return Where(IsNan(x.b), x.b, Where(Eq(x.a, 0), 0, x.a * logarithm));
}

template <ScalarOp kExtreme>
Expr IgnoringNan(const In& x) {
  return Where(IsNan(x.a), x.b, Where(IsNan(x.b), x.a, Apply(kExtreme, x.a, x.b)));
}

void CheckSameType(const Args& args, DType /*common*/) { args.RequireSameType({1}); }

void CheckBounds(const Args& args, DType common) {
  Require(args.Has(1) || args.Has(2), "clamp needs a bound");
  for (int i : {1, 2}) {
    if (!args.Has(i) || args.IsTensor(i)) continue;
    Require(common != DType::kBool, "bools cannot be clamped to numbers");
    RequireFits(args.Number(i), common);
  }
}

Expr Bounded(const In& x, Expr value, int position, ScalarOp extreme) {
  if (!x.site.Has(position)) return value;
  const Expr bound = position == 1 ? x.b : x.c;
  if (x.site.IsTensor(position) || std::isnan(x.site.Float(position))) return Apply(extreme, value, bound);
  return extreme == kMax ? AtLeast(value, bound) : AtMost(value, bound);
}

void CheckLerp(const Args& args, DType /*common*/) {
  args.RequireType(0, kAnyFloat);
  args.RequireSameType({1});
  if (args.IsTensor(2)) {
    Cover(args.dtype(2) == args.dtype(0), "the weight has another dtype");
  } else {
    RequireFits(args.Number(2), args.dtype(0));
  }
}

// Starting from the nearer end makes weights of 0 and 1 exact.
Expr Lerp(const In& x) {
  const Expr weight = x.site.Read(2).To(x.a.dtype());
  const Expr near_start = Abs(weight) < 0.5;
  return Where(near_start, x.a, x.b) + Where(near_start, weight, weight - 1) * (x.b - x.a);
}

void CheckAddcdiv(const Args& args, DType common) {
  Require(IsFloat(args.dtype(1)) || IsFloat(args.dtype(2)), "addcdiv does not divide integers");
  ParametersFit(args, common);
}

constexpr PointwiseRow kRows[] = {
    {"add.Tensor add.Scalar", 2, kCommon, kAnyType, [](const In& x) { return x.a + Scaled(x.b, Alpha(x)); },
     CheckAlpha},
    {"sub.Tensor sub.Scalar", 2, kCommon, kNumbers, [](const In& x) { return Subtract(x, x.a, x.b); },
     CheckSubtraction},
    {"rsub.Tensor rsub.Scalar", 2, kCommon, kNumbers, [](const In& x) { return Subtract(x, x.b, x.a); },
     CheckSubtraction, FollowReversed},
    {"mul.Tensor mul.Scalar", 2, kCommon, kAnyType, Binary<kMul>, nullptr, FollowOperands, true},
    {"div.Tensor div.Scalar", 2, kIntToFloat, kAnyType, Binary<kDiv>, nullptr, FollowOperands, true},
    {"div.Tensor_mode div.Scalar_mode", 2, kCommon, kAnyType, RoundedDivision, CheckRoundingMode, FollowOperands, true},
    {"floor_divide floor_divide.Scalar floor_divide_.Tensor", 2, kCommon, kNumbers, Division<kFloorDiv>, nullptr,
     FollowOperands, true},
    {"remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", 2, kCommon, kNumbers, Division<kFloorMod>},
    {"fmod.Tensor fmod.Scalar", 2, kCommon, kNumbers, Division<kTruncMod>},
    {"pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar pow_.Tensor", 2, kCommon, kAnyType, Power, CheckPower,
     PowerLayout},
    {"atan2", 2, kIntToFloat, kAnyType, Binary<kAtan2>},
    {"copysign.Tensor copysign.Scalar", 2, kIntToFloat, kAnyType, Binary<kCopySign>},
    {"hypot", 2, kCommon, kAnyFloat, Hypot},
    {"logaddexp", 2, kCommon, kAnyFloat, [](const In& x) { return LogAddExp(x, kExp, 1); }},
    {"logaddexp2", 2, kCommon, kAnyFloat, [](const In& x) { return LogAddExp(x, kExp2, std::numbers::log2e); }},
    {"xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other", 2, kIntToFloat, kAnyType, TimesLogarithm<kLog>},
    {"special_xlog1py special_xlog1py.self_scalar special_xlog1py.other_scalar", 2, kIntToFloat, kAnyType,
     TimesLogarithm<kLog1p>},
    {"heaviside", 2, kCommon, kAnyType, [](const In& x) { return Where(Eq(x.a, 0), x.b, (x.a > 0).To(x.a.dtype())); },
     CheckSameType},
    {"gcd lcm", 2, kCommon, kIntegers},
    {"nextafter", 2, kCommon, kAnyFloat},

    {"maximum", 2, kCommon, kAnyType, Binary<kMax>},
    {"minimum", 2, kCommon, kAnyType, Binary<kMin>},
    {"fmax", 2, kCommon, kAnyType, IgnoringNan<kMax>},
    {"fmin", 2, kCommon, kAnyType, IgnoringNan<kMin>},
    {"clamp clamp.Tensor", 3, kCommon, kNumbers,
     [](const In& x) { return Bounded(x, Bounded(x, x.a, 1, kMax), 2, kMin); }, CheckBounds, FollowTensors},
    {"clamp_min clamp_min.Tensor", 2, kCommon, kAnyType, [](const In& x) { return Bounded(x, x.a, 1, kMax); },
     CheckBounds, FollowTensors},
    {"clamp_max clamp_max.Tensor", 2, kCommon, kAnyType, [](const In& x) { return Bounded(x, x.a, 1, kMin); },
     CheckBounds, FollowTensors},
    {"lerp.Scalar lerp.Tensor", 3, kCommon, kAnyFloat, Lerp, CheckLerp, FollowTensors},
    {"addcmul", 3, kCommon, kNumbers, [](const In& x) { return x.a + Scaled(x.b, x.site.Number(3)) * x.c; },
     ParametersFit},
    {"addcdiv", 3, kCommon, kAnyFloat, [](const In& x) { return x.a + Scaled(x.b, x.site.Number(3)) / x.c; },
     CheckAddcdiv},

    {"eq.Tensor eq.Scalar", 2, kPredicate, kAnyType, Binary<kEq>},
    {"ne.Tensor ne.Scalar", 2, kPredicate, kAnyType, Binary<kNe>},
    {"lt.Tensor lt.Scalar", 2, kPredicate, kAnyType, Binary<kLt>},
    {"le.Tensor le.Scalar", 2, kPredicate, kAnyType, Binary<kLe>},
    {"gt.Tensor gt.Scalar", 2, kPredicate, kAnyType, Binary<kGt>},
    {"ge.Tensor ge.Scalar", 2, kPredicate, kAnyType, Binary<kGe>},

    {"logical_and", 2, kLogical, kAnyType, Binary<kAnd>},
    {"logical_or", 2, kLogical, kAnyType, Binary<kOr>},
    {"logical_xor", 2, kLogical, kAnyType, Binary<kXor>},
    {"bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor", 2, kCommon, kIntegral, Binary<kAnd>},
    {"bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor", 2, kCommon, kIntegral, Binary<kOr>},
    {"bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor", 2, kCommon, kIntegral, Binary<kXor>},
    {"bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar bitwise_left_shift.Scalar_Tensor "
     "__lshift__.Tensor __lshift__.Scalar __ilshift__.Tensor __ilshift__.Scalar",
     2, kCommon, kIntegers, Binary<kShiftLeft>},
    {"bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar bitwise_right_shift.Scalar_Tensor "
     "__rshift__.Tensor __rshift__.Scalar __irshift__.Tensor __irshift__.Scalar",
     2, kCommon, kIntegers, Binary<kShiftRight>},
};

}  // namespace

std::span<const PointwiseRow> BinaryRows() { return kRows; }

}  // namespace dynamo::graph::aten
