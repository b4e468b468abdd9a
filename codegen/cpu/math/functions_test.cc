#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <random>
#include <vector>

#include "codegen/cpu/testing/each_isa.h"
#include "codegen/cpu/testing/runner.h"

namespace dynamo::codegen::cpu {
namespace {

using kernel::Access;
using kernel::Builder;
using kernel::DType;
using kernel::Operand;
using kernel::ScalarOp;
using kernel::Value;
using Floats = std::vector<float>;
using Limits = std::numeric_limits<float>;

Floats SpecialValues() {
  Floats values;
  for (float x : {0.0F, Limits::denorm_min(), Limits::min(), 0.5F, 1.0F, 2.0F, 3.0F, 88.72283F, 88.72284F, 103.9F,
                  128.0F, 149.0F, 1e5F, Limits::max(), Limits::infinity(), Limits::quiet_NaN()}) {
    values.insert(values.end(), {x, -x});
  }
  return values;
}

// Every binade, the range where the functions bend, and the angles that are hardest to reduce.
const Floats& Samples() {
  static const Floats kSamples = [] {
    Floats values = SpecialValues();
    for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += 40009) {
      values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    }
    for (int i = -60000; i < 60000; ++i) values.push_back(static_cast<float>(i) / 9973);
    for (int i = 1; i < 70000; ++i) values.push_back(static_cast<float>(i * std::numbers::pi / 2));
    return values;
  }();
  return kSamples;
}

// Infinite where a NaN, an infinity or the sign of a zero is wrong.
double UlpError(float got, double exact) {
  const auto want = static_cast<float>(exact);
  if (std::isnan(want) || std::isnan(got)) return std::isnan(want) == std::isnan(got) ? 0 : HUGE_VAL;
  if (std::signbit(want) != std::signbit(got)) return HUGE_VAL;
  if (std::isinf(want) || exact == 0) return want == got ? 0 : HUGE_VAL;
  return std::abs(got - exact) / std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
}

class FunctionsTest : public EachIsa {
 protected:
  static Floats Apply(ScalarOp op, std::vector<Floats> inputs) {
    Floats results(inputs.front().size());
    Builder b;
    std::vector<void*> buffers = {results.data()};
    const Value out = b.Buffer(DType::kF32, Access::kWrite);
    const int lanes = target().lanes(DType::kF32);
    b.ForVectors(results.size(), lanes, [&](Value i, Value mask) {
      std::vector<Operand> operands;
      for (Floats& input : inputs) {
        operands.emplace_back(b.Load(b.Buffer(DType::kF32, Access::kRead) + i, lanes, mask));
        buffers.push_back(input.data());
      }
      b.Store(out + i, b.Apply(op, operands), mask);
    });
    Runner(b, GetParam()).Run(buffers);
    return results;
  }

  static void ExpectWithin(double ulps, ScalarOp op, double (*reference)(double)) {
    const Floats& inputs = Samples();
    const Floats results = Apply(op, {inputs});
    double worst = 0;
    size_t where = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const double error = UlpError(results[i], reference(inputs[i]));
      if (error > worst) std::tie(worst, where) = std::pair(error, i);
    }
    EXPECT_LE(worst, ulps) << graph::Name(op) << "(" << inputs[where] << ") gave " << results[where];
  }
};
INSTANTIATE_FOR_EACH_ISA(FunctionsTest);

TEST_P(FunctionsTest, MeetTheirErrorBounds) {
  ExpectWithin(2, ScalarOp::kExp, std::exp);
  ExpectWithin(2, ScalarOp::kExp2, std::exp2);
  ExpectWithin(3, ScalarOp::kExpm1, std::expm1);
  ExpectWithin(2, ScalarOp::kLog, std::log);
  ExpectWithin(3, ScalarOp::kLog2, std::log2);
  ExpectWithin(2, ScalarOp::kLog1p, std::log1p);
  ExpectWithin(4, ScalarOp::kTanh, std::tanh);
  ExpectWithin(7, ScalarOp::kErf, std::erf);
  ExpectWithin(2, ScalarOp::kSin, std::sin);
  ExpectWithin(2, ScalarOp::kCos, std::cos);
  // As in eager, the result is zero once exp(-x) overflows.
  ExpectWithin(4, ScalarOp::kSigmoid,
               [](double x) { return x < -std::log(double{Limits::max()}) ? 0 : 1 / (1 + std::exp(-x)); });
}

TEST_P(FunctionsTest, SaturateExactly) {
  for (ScalarOp op : {ScalarOp::kTanh, ScalarOp::kErf}) {
    EXPECT_EQ(Apply(op, {{-1e6, -10, 10, 1e30F}}), Floats({-1, -1, 1, 1}));
    EXPECT_FALSE(std::ranges::any_of(Apply(op, {Samples()}), [](float y) { return std::abs(y) > 1; }));
  }
  EXPECT_EQ(Apply(ScalarOp::kExp, {{0}}), Floats{1});
  EXPECT_EQ(Apply(ScalarOp::kCos, {{0}}), Floats{1});
  EXPECT_EQ(Apply(ScalarOp::kLog2, {{0.25, 1, 1024}}), Floats({-2, 0, 10}));
  EXPECT_EQ(Apply(ScalarOp::kExp2, {{-2, 0, 10}}), Floats({0.25, 1, 1024}));
  EXPECT_EQ(Apply(ScalarOp::kPow, {{3, 10, 49, 7}, {5, 6, 0.5, 0}}), Floats({243, 1e6, 7, 1}));
}

TEST_P(FunctionsTest, PowIsWithinOneUlp) {
  Floats bases;
  Floats exponents;
  for (float x : SpecialValues()) {
    for (float y : SpecialValues()) {
      bases.push_back(x);
      exponents.push_back(y);
    }
  }
  std::mt19937 random;
  std::uniform_real_distribution<float> log_of_result(-160, 140);
  for (float x : Samples()) {
    bases.push_back(std::abs(x));
    exponents.push_back(log_of_result(random) / std::log2(std::abs(x)));
  }
  const Floats results = Apply(ScalarOp::kPow, {bases, exponents});
  for (size_t i = 0; i < results.size(); ++i) {
    ASSERT_LE(UlpError(results[i], std::pow(double{bases[i]}, double{exponents[i]})), 1)
        << bases[i] << " ^ " << exponents[i];
  }
}

}  // namespace
}  // namespace dynamo::codegen::cpu
