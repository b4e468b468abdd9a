#include "graph/aten/op_table.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "graph/aten/lower.h"
#include "graph/aten/test_program.h"
#include "graph/verifier.h"

namespace dynamo::graph::aten {
namespace {

using ::testing::ElementsAre;
using enum DType;
using enum Inference::Verdict;

using OpTableTest = ProgramTest;

TEST_F(OpTableTest, NumbersAndZeroDimTensorsPromoteOnlyAcrossCategories) {
  const auto product = [&](Argument a, Argument b, DType default_dtype = kF32) {
    return Try("mul.Tensor", {std::move(a), std::move(b)}, default_dtype).results.at(0).dtype;
  };
  EXPECT_EQ(product(Input({3}, kU8), Input({3}, kI8)), kI16);
  EXPECT_EQ(product(Input({3}, kF16), Input({3}, kBF16)), kF32);
  EXPECT_EQ(product(Input({3}, kF16), Input({}, kF64)), kF16);
  EXPECT_EQ(product(Input({3}, kI32), Input({}, kF64)), kF64);
  EXPECT_EQ(product(Input({3}, kU8), Int(1000)), kU8);
  EXPECT_EQ(product(Input({3}, kBool), Int(1)), kI64);
  EXPECT_EQ(product(Input({3}, kI32), Real(2.5)), kF32);
  EXPECT_EQ(product(Input({3}, kI32), Real(2.5), kF64), kF64);
}

TEST_F(OpTableTest, RejectsWhatEagerRejects) {
  const TensorId x = Input({3, 4});
  EXPECT_EQ(Try("mul.Tensor", {x, Input({3})}).verdict, kInvalid);
  EXPECT_EQ(Try("sub.Tensor", {x, Input({4}, kBool), Int(1)}).verdict, kInvalid);
  EXPECT_EQ(Try("_softmax", {x, Int(2), Scalar::FromBool(false)}).verdict, kInvalid);
  EXPECT_EQ(Try("view", {Record("t", {x}), Sizes{-1}}).verdict, kInvalid);
  EXPECT_EQ(Try("fill_.Scalar", {Input({3}, kI8), Int(200)}).verdict, kInvalid);
  EXPECT_EQ(Try("amax", {Input({0, 3}), Sizes{0}, Scalar::FromBool(false)}).verdict, kInvalid);
}

TEST_F(OpTableTest, InPlaceAndOutFormsReturnTheirTarget) {
  const TensorId x = Input({3}, kF16);
  const Inference in_place = Try("mul_.Tensor", {x, Input({3}, kF64)});
  EXPECT_EQ(in_place.results.at(0).kind, Result::Kind::kArgument);
  EXPECT_EQ(in_place.results.at(0).dtype, kF16);
  EXPECT_THAT(in_place.effects.written, ElementsAre(0));
  EXPECT_THAT(Try("mul.out", {x, x, Input({3}, kF16)}).effects.written, ElementsAre(2));
  EXPECT_EQ(Try("unsqueeze_", {x, Int(0)}).results.at(0).kind, Result::Kind::kRestrided);
}

TEST_F(OpTableTest, RejectsWritesThatCannotBeDone) {
  const TensorId x = Input({4});
  EXPECT_EQ(Try("mul_.Tensor", {Input({4}, kI32), Real(0.5)}).verdict, kInvalid);
  EXPECT_EQ(Try("mul_.Tensor", {x, Input({2, 4})}).verdict, kInvalid);
  EXPECT_EQ(Try("relu_", {Record("expand", {x, Sizes{2, 4}})}).verdict, kInvalid);
  EXPECT_EQ(Try("mul_.Tensor", {Slice(x, 0, 1, 4), Slice(x, 0, 0, 3)}).verdict, kInvalid);
  EXPECT_EQ(Try("mul_.Tensor", {x, x}).verdict, kOk);
}

TEST_F(OpTableTest, DeclinesWhatOnlyTheHostUnderstands) {
  EXPECT_EQ(Try("mul.Tensor", {Input({3}), HostConstant{}}).verdict, kDeclined);
  EXPECT_EQ(Try("sin", {Input({3}, kComplex64)}).verdict, kDeclined);
  EXPECT_EQ(Try("index.Tensor", {Input({3}), TensorList{Input({3}, kBool)}}).verdict, kDeclined);
  EXPECT_EQ(FindOp("mylib::fused"), nullptr);
}

TEST_F(OpTableTest, BatchNormNamesItsUndeclaredWritesEvenWhenItDeclines) {
  const Inference inference = Try("native_batch_norm", {Input({0, 3}), kNone, kNone, Input({3}), Input({3}),
                                                        Scalar::FromBool(true), Real(0.1), Real(1e-5)});
  EXPECT_EQ(inference.verdict, kDeclined);
  EXPECT_THAT(inference.effects.written, ElementsAre(3, 4));
  EXPECT_FALSE(inference.effects.bumps_versions);
}

TEST_F(OpTableTest, ProgramPrintsLayoutsAndAliasing) {
  Record("mul_.Tensor", {Select(Input({2, 3}), 1, 2), Real(0.5)});
  EXPECT_EQ(program_.ToString(),
            "input t0: f32[2, 3]\n"
            "t1: f32[2] strides [3] in t0 + 2 = select.int(t0, 1, 2)\n"
            "t1: f32[2] strides [3] in t0 + 2 = mul_.Tensor(t1, 0.5)\n");
}

// Arguments of any kind in any order. Whatever a row accepts must lower to a valid graph, or be refused.
TEST_F(OpTableTest, AcceptedCallsLowerToValidGraphs) {
  const std::vector<Argument> tensors = {Input({2, 3}),    Input({3, 3}),       Input({3}, kI64),    Input({}),
                                         Input({3}, kF16), Input({3}, kBool),   Input({0, 3}),       Input({3}),
                                         Input({}, kU8),   Input({1, 4, 2, 2}), Input({2, 3}, kI64), Input({1, 3, 3})};
  const std::vector<Argument> others = {kNone,       Int(0),
                                        Int(1),      Int(-1),
                                        Int(2),      Int(std::numeric_limits<std::int64_t>::max()),
                                        Sizes{},     Sizes{1},
                                        Sizes{1, 1}, Sizes{3, 2},
                                        Real(0.5),   Scalar::FromBool(true),
                                        kF64,        kI8,
                                        "none",      TensorList{std::get<TensorId>(tensors[2])}};
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): the test must be repeatable.
  int lowered_calls = 0;
  for (std::string_view name : OpNames()) {
    for (int trial = 0; trial < 60; ++trial) {
      std::vector<Argument> arguments(1 + random() % 6);
      const std::size_t leading_tensors = random() % 4;
      for (std::size_t i = 0; i < arguments.size(); ++i) {
        const std::vector<Argument>& pool = i < leading_tensors ? tensors : others;
        arguments[i] = pool[random() % pool.size()];
      }
      const Inference inference = Try(name, arguments);
      if (inference.verdict != kOk) continue;
      Program program = program_;
      const Call& call =
          program.AddCall({std::string(name), FindOp(name), arguments, inference.effects}, inference.results);
      const absl::StatusOr<Lowered> lowered = Lower(program, call.results, kF32);
      if (!lowered.ok()) continue;
      EXPECT_EQ(Verify(lowered->graph), absl::OkStatus()) << program.ToString();
      ++lowered_calls;
    }
  }
  EXPECT_GT(lowered_calls, 1000);
}

}  // namespace
}  // namespace dynamo::graph::aten
