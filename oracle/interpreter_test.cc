#include "oracle/interpreter.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/text.h"
#include "oracle/arithmetic.h"
#include "oracle/element.h"
#include "oracle/tensor.h"

namespace dynamo::oracle {
namespace {

using graph::DType;
using enum graph::ScalarOp;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

absl::StatusOr<Reference> Evaluate(std::string_view text, std::initializer_list<std::vector<Number>> inputs) {
  const absl::StatusOr<graph::Graph> graph = graph::Parse(text);
  if (!graph.ok()) return graph.status();
  std::vector<Storage> storages;
  for (const std::vector<Number>& input : inputs) {
    Storage& storage = storages.emplace_back();
    for (Number number : input) storage.push_back(Element::Exactly(number));
  }
  return Interpret(*graph, std::move(storages));
}

// The values of each output and then of the first input, or the error.
std::vector<std::string> Values(std::string_view text, std::initializer_list<std::vector<Number>> inputs) {
  const absl::StatusOr<Reference> reference = Evaluate(text, inputs);
  if (!reference.ok()) return {std::string(reference.status().message())};
  const auto format = [](std::string* out, const Element& element) {
    absl::StrAppendFormat(out, "%.4Lg", std::isnan(element.value) ? kNaN : element.value);
  };
  std::vector<std::string> values;
  for (const Tensor& output : reference->outputs) values.push_back(absl::StrJoin(output.elements(), " ", format));
  values.push_back(absl::StrJoin(reference->inputs[0], " ", format));
  return values;
}

TEST(Interpret, MovesElements) {
  EXPECT_THAT(Values(R"(
    %x: i32[2, 2] = input() index=0 strides=[1, 3]
    %i: i64[3] = input() index=1 strides=[1]
    %row: i32[2] = reindex(%x) at=[1, 1 - c0]
    %padded: i32[3] = pad(%row) low=[1] high=[0] value=-1
    %joined: i32[5] = concat(%padded, %row) dim=0
    %picked: i32[3] = gather(%joined, %i) at=[0] indexed_dims=[0]
    %set: i32[2] = scatter(%row, %padded, %i) at=[0] indexed_dims=[0] accumulate=false
    %added: i32[2] = scatter(%row, %padded, %i) at=[0] indexed_dims=[0] accumulate=true
    write_back(%row) input=0 offset=0 strides=[1]
    output(%joined) strides=[1]
    output(%picked) strides=[1]
    output(%set) strides=[1]
    output(%added) strides=[1])",
                     {{1, 2, 0, 3, 4}, {-7, 1, 99}}),
              ElementsAre("-1 4 2 4 2", "-1 4 2", "-1 2", "3 8", "4 2 0 3 4"));
}

TEST(Interpret, ReductionsFollowEagerOnNaNAndTies) {
  EXPECT_THAT(Values(R"(
    %x: f32[2, 3] = input() index=0 strides=[3, 1]
    %max: f32[2] = reduce(%x) kind=max dims=[1]
    %argmax: i64[2] = reduce(%x) kind=argmax dims=[1]
    %argmin: i64[] = reduce(%x) kind=argmin dims=[0, 1]
    %prod: f32[3] = reduce(%x) kind=prod dims=[0]
    %sums: f32[2, 3] = scan(%x) kind=sum dim=1
    output(%max) strides=[1]
    output(%argmax) strides=[1]
    output(%argmin) strides=[]
    output(%prod) strides=[1]
    output(%sums) strides=[3, 1])",
                     {{1, 5, 5, 2, kNaN, kNaN}}),
              ElementsAre("5 nan", "1 1", "4", "2 nan nan", "1 6 11 2 nan nan", "1 5 5 2 nan nan"));
}

TEST(Interpret, MultipliesMatricesAndConvolves) {
  EXPECT_THAT(Values(R"(
    %x: f32[1, 2, 3] = input() index=0 strides=[6, 3, 1]
    %t: f32[1, 3, 2] = reindex(%x) at=[0, c2, c1]
    %gram: f32[1, 2, 2] = matmul(%x, %t)
    %w: f32[2, 1, 2] = input() index=1 strides=[2, 2, 1]
    %y: f32[1, 2, 2] = convolution(%x, %w) stride=[2] padding=[1] dilation=[2] groups=2
    output(%gram) strides=[4, 2, 1]
    output(%y) strides=[4, 2, 1])",
                     {{1, 2, 3, 4, 5, 6}, {1, 10, 100, 1000}}),
              ElementsAre("14 32 32 77", "20 2 5000 500", "1 2 3 4 5 6"));
}

TEST(Interpret, AttentionMasksColumnsAndZeroesHiddenRows) {
  EXPECT_THAT(Values(R"(
    %x: f32[1, 1, 2, 1] = input() index=0 strides=[2, 2, 1, 1]
    %mask: f32[1, 1, 2, 2] = input() index=1 strides=[4, 4, 2, 1]
    %causal: f32[1, 1, 2, 1] = attention(%x, %x, %x) scale=0.5 causal=true
    %masked: f32[1, 1, 2, 1] = attention(%x, %x, %x, %mask) scale=0.5 causal=false
    output(%causal) strides=[2, 2, 1, 1]
    output(%masked) strides=[2, 2, 1, 1])",
                     {{1, 2}, {-kInfinity, -kInfinity, 1, 0}}),
              ElementsAre("1 1.731", "0 1.5", "1 2"));
}

TEST(Interpret, AnUnusedCheckDecidesTheRun) {
  constexpr std::string_view kText = "%x: bool[2] = input() index=0 strides=[1]\ncheck(%x)";
  EXPECT_FALSE(Evaluate(kText, {{1, 1}})->may_fail);
  EXPECT_FALSE(Evaluate(kText, {{1, 0}})->may_pass);
}

TEST(Interpret, RefusesWhatItCannotRun) {
  const std::string input = "%x: f32[2] = input() index=0 strides=[1]\n";
  EXPECT_THAT(Values(input + "%y: f32[6] = reindex(%x) at=[c0 // 2]", {{1, 2}})[0], HasSubstr("out of bounds"));
  EXPECT_THAT(Values(input + "%y: f32[9999999999] = constant() value=0", {{1, 2}})[0], HasSubstr("too large"));
  EXPECT_THAT(Values(input + "symbol s0 min=1 max=4\n%y: i64[] = iota() expression=s0", {{1, 2}})[0],
              HasSubstr("symbolic"));
  EXPECT_THAT(Values(input, {{1}})[0], HasSubstr("storage"));
}

std::string BoundsOf(graph::ScalarOp op, DType dtype, Number a, Number b) {
  return Apply(op, dtype, Element::Exactly(a), Element::Exactly(b)).bounds.ToString();
}

TEST(Arithmetic, IntegersWrapAndNeverTrap) {
  EXPECT_EQ(BoundsOf(kAdd, DType::kU8, 100, 200), "44");
  EXPECT_EQ(BoundsOf(kFloorDiv, DType::kI64, -9, 4), "-3");
  EXPECT_EQ(BoundsOf(kFloorMod, DType::kI64, 9, -4), "-3");
  EXPECT_EQ(BoundsOf(kTruncDiv, DType::kI64, INT64_MIN, -1), "-9223372036854775808");
  EXPECT_EQ(BoundsOf(kTruncMod, DType::kI32, 5, 0), "0");
  EXPECT_EQ(BoundsOf(kShiftRight, DType::kI8, -5, 8), "-1");
  EXPECT_EQ(BoundsOf(kPow, DType::kI16, -1, -3), "-1");
}

TEST(Arithmetic, RepresentableResultsAreExact) {
  EXPECT_EQ(BoundsOf(kMul, DType::kF32, -3, 0), "-0");
  EXPECT_EQ(BoundsOf(kMul, DType::kF32, kInfinity, 0), "nan");
  EXPECT_EQ(BoundsOf(kFloorDiv, DType::kF32, -7, 2), "-4");
  EXPECT_EQ(BoundsOf(kAdd, DType::kF32, 0x1p24, 1), "[16777216, 16777218]");
  EXPECT_EQ(Cast(Element::Exactly(257), DType::kF32, DType::kBF16).bounds.ToString(), "256");
}

TEST(Arithmetic, UncertaintyCrossesAJumpOnlyWhereItStraddlesIt) {
  const Element third = Apply(kDiv, DType::kF32, Element::Exactly(1), Element::Exactly(3));
  const Element about_one = Apply(kMul, DType::kF32, third, Element::Exactly(3));
  EXPECT_EQ(Apply(kFloor, DType::kF32, about_one).bounds.ToString(), "[0, 1]");
  EXPECT_EQ(Apply(kRound, DType::kF32, about_one).bounds.ToString(), "1");
  const Element unsure = Apply(kLt, DType::kF32, about_one, Element::Exactly(1));
  EXPECT_EQ(Select(unsure, Element::Exactly(5), Element::Exactly(kNaN)).bounds.ToString(), "[5, 5] or nan");
}

TEST(Arithmetic, ASumAllowsAnyOrderAndNoMore) {
  const auto sum_of = [](std::initializer_list<Number> terms) {
    FloatSum sum(DType::kF32);
    for (Number term : terms) sum.Add(Element::Exactly(term));
    return sum.Result().bounds;
  };
  EXPECT_EQ(sum_of({1, 2.5, -7}).ToString(), "-3.5");
  EXPECT_EQ(sum_of({kInfinity, 1, -kInfinity}).ToString(), "nan");
  EXPECT_EQ(sum_of({kInfinity, 1}).ToString(), "inf");
  EXPECT_TRUE(sum_of({1e8, 1, -1e8}).Contains(0));
  EXPECT_FALSE(sum_of({0.1F, 0.2F, 0.3F}).Contains(0.600001));
}

TEST(Arithmetic, AProductThatMayOverflowMayBeFusedWithItsSum) {
  FloatSum sum(DType::kF32);
  sum.Add(Element::Exactly(kInfinity));
  sum.AddProduct({3e38, {3e38, kInfinity}}, Element::Exactly(-2));
  EXPECT_TRUE(sum.Result().bounds.Contains(kInfinity));
  EXPECT_TRUE(sum.Result().bounds.may_be_nan);
}

}  // namespace
}  // namespace dynamo::oracle
