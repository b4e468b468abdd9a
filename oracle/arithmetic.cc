#include "oracle/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "absl/container/inlined_vector.h"
#include "graph/dtype.h"
#include "graph/scalar.h"
#include "oracle/element.h"
#include "oracle/scalar_semantics.h"

namespace dynamo::oracle {
namespace {

using graph::DType;
using graph::ScalarOp;
using enum graph::ScalarOp;
using Points = absl::InlinedVector<Number, 8>;

// The ends of `bounds`, and the points inside where functions turn, jump or leave their domains. Most ops are
// monotonic between these, so their results there enclose all others.
Points CriticalPoints(const Bounds& bounds, DType dtype) {
  Points points;
  if (bounds.may_be_nan) points.push_back(kNaN);
  if (!bounds.has_numbers()) return points;
  points.push_back(bounds.low);
  if (bounds.exact()) return points;
  points.push_back(bounds.high);
  for (Number point : {-1.0L, IsFloat(dtype) ? -0.0L : 0.0L, 0.0L, 1.0L}) {
    if (bounds.Contains(point)) points.push_back(point);
  }
  return points;
}

bool IsPeriodic(ScalarOp op) { return op == kSin || op == kCos || op == kTan; }

// The multiple of pi/2 nearest the middle of `a`.
Number NearestQuarterTurn(const Bounds& a) {
  constexpr Number kPi = std::numbers::pi_v<Number>;
  return std::nearbyint((a.low + a.high) / kPi) * kPi / 2;
}

bool IsMonotonicBetweenCriticalPoints(ScalarOp op, DType dtype, const Bounds& a, const Bounds& b) {
  if ((a.exact() && b.exact()) || dtype == DType::kBool) return true;
  if (!IsFloat(dtype)) return op == kMin || op == kMax || Info(op).result == graph::ScalarOpInfo::Result::kBool;
  if (IsPeriodic(op)) {
    const bool narrow = a.high - a.low < 1 && std::abs(a.low) < 1e6;
    return narrow && (op != kTan || std::cos(a.low) * std::cos(a.high) > 0);
  }
  if (op == kPow) return a.low > 0 || b.exact();
  return op != kFloorDiv && op != kFloorMod && op != kTruncMod;
}

// Adds the results that evaluating at the critical points misses.
void IncludeSpecialResults(ScalarOp op, DType dtype, const Bounds& a, const Bounds& b, Bounds& result) {
  if (op == kEq || op == kNe) {
    if (std::max(a.low, b.low) <= std::min(a.high, b.high)) result.Include(op == kEq ? 1 : 0);
  } else if (op == kMin || op == kMax) {
    const bool mixed_zeros = (a.Contains(0.0L) && b.Contains(-0.0L)) || (a.Contains(-0.0L) && b.Contains(0.0L));
    if (IsFloat(dtype) && mixed_zeros) result.Include(Bounds{-0.0L, 0.0L});
  } else if (op == kCopySign && b.may_be_nan) {  // A NaN's sign is not specified.
    for (Number x : CriticalPoints(a, dtype)) {
      result.Include(x);
      result.Include(-x);
    }
  } else if (IsPeriodic(op) && !a.exact() && a.Contains(NearestQuarterTurn(a))) {
    result.Include(Evaluate(op, dtype, NearestQuarterTurn(a), 0));
  }
}

bool IsF32(const Bounds& a) { return a.exact() && static_cast<float>(a.low) == a.low; }

void AllowRounding(ScalarOp op, DType dtype, const Bounds& a, const Bounds& b, Bounds& result) {
  const Precision precision = Precision::Of(dtype);
  if (op == kPow || op >= kRsqrt) {
    // Eager itself loses subnormal results: its sigmoid is 0 once exp(-x) overflows.
    result.Widen(kLibraryEpsilons * precision.epsilon, precision.min_normal);
  } else if (op == kFloorDiv && std::abs(result.low) * precision.epsilon > 0.125) {
    result.Widen(8 * precision.epsilon, 0);  // Its two roundings can now miss the integer.
  } else if (op == kMul && dtype == DType::kF64 && !(IsF32(a) && IsF32(b))) {
    result.Widen(precision.epsilon / 2, 0);  // Evaluate() has rounded, which a fused multiply-add does not.
    if (a.finite() && b.finite() && !result.finite()) result.Include(std::copysign(precision.max, result.high));
  }
  result.RoundOutward(dtype);
}

Number GreatestMagnitude(const Bounds& bounds) { return std::max(-bounds.low, bounds.high); }

Number GreatestFiniteEnd(const Bounds& bounds) {
  const auto magnitude = [](Number end) { return std::isfinite(end) ? std::abs(end) : 0; };
  return std::max(magnitude(bounds.low), magnitude(bounds.high));
}

// Sums of multiples of 1 / kGrid are exact in any order while they are small.
constexpr int kGrid = 256;

bool IsOnGrid(const Bounds& term) {
  const Number steps = term.low * kGrid;
  return term.low == term.high && std::abs(steps) < 0x1p62 && static_cast<std::int64_t>(steps) == steps;
}

}  // namespace

Element Apply(ScalarOp op, DType dtype, const Element& a, const Element& b) {
  Element result{Evaluate(op, dtype, a.value, b.value), {}};
  if (!IsMonotonicBetweenCriticalPoints(op, dtype, a.bounds, b.bounds)) return {result.value, Bounds::Anything(dtype)};
  const Points b_points = CriticalPoints(b.bounds, dtype);
  for (Number x : CriticalPoints(a.bounds, dtype)) {
    for (Number y : b_points) result.bounds.Include(Evaluate(op, dtype, x, y));
  }
  IncludeSpecialResults(op, dtype, a.bounds, b.bounds, result.bounds);
  if (IsFloat(dtype)) AllowRounding(op, dtype, a.bounds, b.bounds, result.bounds);
  return result;
}

Element Cast(const Element& a, DType from, DType to) {
  Element result{ToNumber(ToScalar(a.value, from, to)), {}};
  const Bounds range = Bounds::Anything(to);
  if (IsInteger(to) && !a.bounds.exact() && (a.bounds.low < range.low || a.bounds.high > range.high)) {
    return {result.value, range};
  }
  for (Number x : CriticalPoints(a.bounds, from)) result.bounds.Include(ToNumber(ToScalar(x, from, to)));
  return result;
}

Element Select(const Element& condition, const Element& if_true, const Element& if_false) {
  Element result{condition.value != 0 ? if_true.value : if_false.value, {}};
  if (condition.bounds.high != 0) result.bounds.Include(if_true.bounds);
  if (condition.bounds.low == 0) result.bounds.Include(if_false.bounds);
  return result;
}

void FloatSum::Add(const Element& term) {
  const Bounds& bounds = term.bounds;
  ++count_;
  value_ += term.value;
  on_grid_ = on_grid_ && IsOnGrid(bounds);
  if (bounds.finite()) {
    magnitude_ += GreatestMagnitude(bounds);
  } else {
    not_finite_.Include(bounds);
    for (Number end : {bounds.low, bounds.high}) magnitude_ += std::isfinite(end) ? std::abs(end) : 0;
  }
  low_ += bounds.low;
  high_ += bounds.high;
}

void FloatSum::AddProduct(const Element& a, const Element& b) {
  const Bounds& x = a.bounds;
  const Bounds& y = b.bounds;
  if (!x.finite() || !y.finite()) {
    // A product that overflows alone need not in a fused multiply-add.
    if (GreatestFiniteEnd(x) * GreatestFiniteEnd(y) > Precision::Of(dtype_).max) magnitude_ = kInfinity;
    return Add(Apply(kMul, dtype_, a, b));
  }
  const auto [low, high] = std::minmax({x.low * y.low, x.low * y.high, x.high * y.low, x.high * y.high});
  Add({a.value * b.value, {low, high}});
}

Element FloatSum::Result() const {
  const Precision precision = Precision::Of(dtype_);
  const auto value = static_cast<double>(value_);
  const bool exact = on_grid_ && magnitude_ * kGrid * precision.epsilon <= 1;
  const Number roundings = std::min(count_, depth_) + 1;
  const Number error = exact ? 0 : precision.epsilon * ((roundings * magnitude_ / 2) + (count_ * precision.min_normal));
  if (magnitude_ + error > precision.max) return {value, Bounds::Anything(dtype_)};  // Some order overflows.

  // An end that is NaN has met both infinities, and the one that is certain wins unless the sum is NaN.
  Bounds bounds{std::isnan(low_) ? kInfinity : low_ - error, std::isnan(high_) ? -kInfinity : high_ + error,
                not_finite_.may_be_nan || (not_finite_.low == -kInfinity && not_finite_.high == kInfinity)};
  if (bounds.low == 0) bounds.low = -0.0L;
  bounds.RoundOutward(dtype_);
  return {value, bounds};
}

void FloatProduct::Multiply(const Element& factor) {
  ++count_;
  product_ = Apply(kMul, DType::kF64, product_, factor);
  const Bounds& bounds = factor.bounds;
  if (bounds.exact() && (bounds.low == 0 || !bounds.finite())) return;  // These act alike in every order.
  greatest_ *= std::max(GreatestMagnitude(bounds), 1.0L);
  least_ *= std::clamp(std::max(bounds.low, -bounds.high), 0.0L, 1.0L);
}

Element FloatProduct::Result() const {
  const Precision precision = Precision::Of(dtype_);
  if (greatest_ > precision.max / 2 || least_ < precision.min_normal * 2) {
    return {product_.value, Bounds::Anything(dtype_)};
  }
  Element result = product_;
  result.bounds.Widen(count_ * precision.epsilon, 0);
  result.bounds.RoundOutward(dtype_);
  return result;
}

}  // namespace dynamo::oracle
