// The polynomials are minimax fits of the relative error, rounded to f32 one coefficient at a time.
#include "codegen/cpu/math/functions.h"

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <numbers>
#include <ranges>

namespace dynamo::codegen::cpu::math {
namespace {

using kernel::Builder;
using kernel::DType;
using kernel::Operand;
using kernel::ScalarOp;
using kernel::Value;
using kernel::Values;
using std::numbers::ln2;
using std::numbers::log2e;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kFractionBits = 23;
constexpr int kExponentBias = 127;
// Adding this to a small f32 rounds it to an integer, which the sum's low bits then hold.
constexpr double kRounder = 0x1.8p23;
// ln 2 in two parts. The first is short, so that its product with any exponent is exact.
constexpr double kLn2High = 0x1.62e4p-1;
constexpr double kLn2Low = ln2 - kLn2High;

Value Fma(Value a, Operand b, Operand c) { return a.builder().Fma(a, b, c); }
Value Select(Value condition, Operand a, Operand b) { return condition.builder().Select(condition, a, b); }
Value Abs(Value x) { return x.builder().Apply(ScalarOp::kAbs, {x}); }
Value CopySign(Value magnitude, Value sign) { return sign.builder().Apply(ScalarOp::kCopySign, {magnitude, sign}); }
Value Bits(Value x) { return x.builder().Bitcast(x, DType::kI32); }
Value FromBits(Value bits) { return bits.builder().Bitcast(bits, DType::kF32); }

// coefficients[0] + coefficients[1] * x + ...
Value Polynomial(Value x, std::initializer_list<double> coefficients) {
  Value sum;
  for (double coefficient : std::views::reverse(coefficients)) {
    sum = sum ? Fma(sum, x, coefficient) : x.builder().Constant(x.dtype(), coefficient);
  }
  return sum;
}

// `fast`, except in the lanes that `rare` sets, where `op` is applied as it stands.
Value WithFallback(Value fast, Value rare, ScalarOp op, absl::Span<const Operand> operands) {
  Builder& b = fast.builder();
  auto slow = [&] { return Values{Select(rare, b.Apply(op, operands), fast)}; };
  return b.If(b.Reduce(ScalarOp::kOr, rare), slow, [&] { return Values{fast}; }).front();
}

// x = n ln 2 + remainder, where |remainder| <= ln 2 / 2.
struct ExpArgument {
  Value biased;  // An i32 whose low bits are n + bias.
  Value remainder;
};

ExpArgument ReduceExp(Value x, int bias) {
  const Value rounded = Fma(x, log2e, kRounder + bias);
  const Value n = rounded - (kRounder + bias);
  return {Bits(rounded), Fma(n, -kLn2Low, Fma(n, -kLn2High, x))};
}

// (exp(r) - 1 - r) / r^2
Value ExpTail(Value r) { return Polynomial(r, {0.49999997, 0.166665465, 0.0416674353, 0.00836627744, 0.00138707273}); }

// Takes an argument with twice the usual bias, and applies 2^n as two factors, because it may be out of range itself.
Value ExpOf(const ExpArgument& argument) {
  const Value r = argument.remainder;
  const Value half = argument.biased >> 1;
  const Value power = Fma(Fma(ExpTail(r), r, 1), r, 1);
  return power * FromBits(half << kFractionBits) * FromBits((argument.biased - half) << kFractionBits);
}

// (exp(x) - 1) / 2^shift, for x in [-20, 89].
Value ScaledExpm1(Value x, int shift) {
  const auto [biased, r] = ReduceExp(x, kExponentBias - shift);
  const Value scale = FromBits(biased << kFractionBits);
  return Fma(Fma(r * r, ExpTail(r), r), scale, scale - 1.0 / (1 << shift));
}

// x = 2^exponent * mantissa, where the mantissa is within a factor sqrt(2) of 1. For positive finite x.
struct LogArgument {
  Value exponent;
  Value mantissa;
};

LogArgument ReduceLog(Value x) {
  constexpr int32_t kBitsOfSqrtHalf = 0x3f3504f3;
  const Value denormal = x < std::numeric_limits<float>::min();
  const Value bits = Bits(Select(denormal, x * 0x1p23, x));
  const Value power = (bits - kBitsOfSqrtHalf) >> kFractionBits;
  const Value exponent = x.builder().Cast(power, DType::kF32);
  return {Select(denormal, exponent - 23, exponent), FromBits(bits - (power << kFractionBits))};
}

// log(mantissa) + small
Value LogOfMantissa(Value mantissa, Operand small) {
  const Value f = mantissa - 1;
  const Value tail = Polynomial(f, {-0.499999881, 0.333333254, -0.250016093, 0.200020134, -0.166084304, 0.141805962,
                                    -0.132475004, 0.129147291, -0.0762317032});
  return f + Fma(f * f, tail, small);
}

Value NaturalLog(const LogArgument& argument, Value small) {
  return Fma(argument.exponent, kLn2High, LogOfMantissa(argument.mantissa, small));
}

// `logarithm` where x is positive and finite.
Value WithLogLimits(Value x, Value logarithm) {
  const Value not_positive =
      Select(Equal(x, 0), x.builder().Constant(DType::kF32, -kInfinity), std::numeric_limits<double>::quiet_NaN());
  return Select(x > 0, Select(x < kInfinity, logarithm, x), not_positive);
}

// sin(x + quarter_turns * pi / 2), for |x| <= kLargestAngle.
constexpr double kLargestAngle = 1e5;
Value Sine(Value x, int quarter_turns) {
  const Value rounded = Fma(x, 2 / std::numbers::pi, kRounder + quarter_turns);
  const Value n = rounded - (kRounder + quarter_turns);
  Value r = x;
  for (double part_of_half_pi : {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50}) r = Fma(n, -part_of_half_pi, r);
  const Value square = r * r;
  const Value sine = Fma(r * square, Polynomial(square, {-0.166666538, 0.00833209511, -0.0001950554}), r);
  const Value cosine = Polynomial(square, {1, -0.5, 0.0416666418, -0.00138871302, 2.44120802e-05});
  const Value quadrant = Bits(rounded);
  return FromBits(Bits(Select(Equal(quadrant & 1, 0), sine, cosine)) ^ ((quadrant & 2) << 30));
}

}  // namespace

// Results that underflow to zero are selected rather than computed, since some processors take a slow path to underflow
// and masked scores make it common.
Value Exp(Value x) {
  const Value vanishes = x < -104;
  return Select(vanishes, 0, ExpOf(ReduceExp(Select(vanishes, 0, Min(x, 89)), 2 * kExponentBias)));
}

Value Exp2(Value x) {
  const Value vanishes = x < -151;
  const Value bounded = Select(vanishes, 0, Min(x, 129));
  const Value rounded = bounded + (kRounder + 2 * kExponentBias);
  const Value n = rounded - (kRounder + 2 * kExponentBias);
  return Select(vanishes, 0, ExpOf({Bits(rounded), (bounded - n) * ln2}));
}

Value Expm1(Value x) { return Select(Abs(x) < 0x1p-24, x, ScaledExpm1(Max(Min(x, 89), -20), 1) * 2); }

Value Log(Value x) {
  const LogArgument argument = ReduceLog(x);
  return WithLogLimits(x, NaturalLog(argument, argument.exponent * kLn2Low));
}

Value Log2(Value x) {
  const auto [exponent, mantissa] = ReduceLog(x);
  return WithLogLimits(x, Fma(LogOfMantissa(mantissa, 0), log2e, exponent));
}

Value Log1p(Value x) {
  const Value sum = x + 1;
  const Value lost_in_rounding = (x - (sum - 1)) / sum;
  const LogArgument argument = ReduceLog(sum);
  const Value logarithm = NaturalLog(argument, Fma(argument.exponent, kLn2Low, lost_in_rounding));
  return Select(Equal(x, 0), x, WithLogLimits(sum, logarithm));
}

Value Tanh(Value x) {
  const Value growth = ScaledExpm1(Min(Abs(x), 10) * 2, 0);
  return CopySign(growth / (growth + 2), x);
}

Value Erf(Value x) {
  const Value magnitude = Abs(x);
  const Value square = x * x;
  const Value numerator =
      Polynomial(square, {1.12837915, 0.190406902, 0.0527487868, 0.00376563725, 0.000284883458, 2.05008756e-06});
  const Value denominator =
      Polynomial(square, {1, 0.502076464, 0.114109297, 0.0149692571, 0.00116254094, 3.80917562e-05});
  return CopySign(Select(magnitude > 3.92, 1, Min(magnitude * numerator / denominator, 1)), x);
}

Value Sin(Value x) {
  return WithFallback(Select(Equal(x, 0), x, Sine(x, 0)), Abs(x) > kLargestAngle, ScalarOp::kSin, {x});
}

Value Cos(Value x) { return WithFallback(Sine(x, 1), Abs(x) > kLargestAngle, ScalarOp::kCos, {x}); }

// 2^(y log2 x) in f64, where plain series are accurate enough for exact powers to come out exact.
Value Pow(Value x, Value y) {
  Builder& b = x.builder();
  const auto [exponent, mantissa] = ReduceLog(x);
  const Value m = b.Cast(mantissa, DType::kF64);
  const Value s = (m - 1) / (m + 1);
  const Value atanh = s * Polynomial(s * s, {1, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11, 1.0 / 13});
  const Value z = Fma(atanh, 2 * log2e, b.Cast(exponent, DType::kF64)) * b.Cast(y, DType::kF64);

  constexpr double kBiasedRounder = 0x1.8p52 + 1023;
  const Value bounded = Max(Min(z, 200), -200);
  const Value rounded = bounded + kBiasedRounder;
  const Value r = (bounded - (rounded - kBiasedRounder)) * ln2;
  const Value power = Polynomial(r, {1, 1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320});
  const Value scale = b.Bitcast(b.Bitcast(rounded, DType::kI64) << 52, DType::kF64);

  const Value ordinary = (x > 0) & (x < kInfinity) & (Abs(y) < kInfinity);
  return WithFallback(b.Cast(power * scale, DType::kF32), ~ordinary, ScalarOp::kPow, {x, y});
}

}  // namespace dynamo::codegen::cpu::math
