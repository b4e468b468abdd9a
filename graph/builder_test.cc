#include "graph/builder.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"
#include "graph/text.h"
#include "graph/verifier.h"

namespace dynamo::graph {
namespace {

using ::testing::HasSubstr;

constexpr DType kF32 = DType::kF32;

std::string CoordinatesOf(const Builder& b, ValueId view) {
  return ToString(b.graph().producer(view).As<op::Reindex>()->coordinates);
}

TEST(Builder, SplittingAndMergingHeadsCancels) {
  Builder b;
  const ValueId x = b.Input({kF32, {2, 128, 768}});
  const ValueId heads = b.Transpose(b.Reshape(x, {2, 128, 12, 64}), 1, 2);
  EXPECT_EQ(CoordinatesOf(b, heads), "[c0, c2, 64*c1 + c3]");
  const ValueId batched = b.Reshape(heads, {24, 128, 64});
  EXPECT_EQ(b.Reshape(b.Transpose(b.Reshape(batched, {2, 12, 128, 64}), 1, 2), {2, 128, 768}), x);
}

TEST(Builder, PartitioningIntoWindowsAndBackCancels) {
  Builder b;
  const ValueId x = b.Input({kF32, {2, 56, 56, 96}});
  const ValueId windows = b.Reshape(b.Permute(b.Reshape(x, {2, 8, 7, 8, 7, 96}), {0, 1, 3, 2, 4, 5}), {128, 49, 96});
  EXPECT_EQ(b.Reshape(b.Permute(b.Reshape(windows, {2, 8, 8, 7, 7, 96}), {0, 1, 3, 2, 4, 5}), {2, 56, 56, 96}), x);
}

TEST(Builder, ViewsCompose) {
  Builder b;
  const ValueId x = b.Input({kF32, {4, 1, 10}});
  EXPECT_EQ(CoordinatesOf(b, b.Flip(b.Slice(b.At(x, 0, 2), 1, 1, 3, 3), {1})), "[2, 0, -3*c1 + 7]");
  EXPECT_EQ(CoordinatesOf(b, b.Expand(b.Unsqueeze(x, 3), {5, 4, 6, 10, 2})), "[c1, 0, c3]");
  EXPECT_EQ(CoordinatesOf(b, b.Pad(x, {0, 0, -2}, {-1, 0, 0}, Scalar())), "[c0, 0, c2 + 2]");
}

TEST(Builder, ViewsThatDoNotSimplifyStaySmall) {
  Builder b;
  ValueId x = b.Input({kF32, {35, 6}});
  for (int i = 0; i < 40; ++i) x = b.Transpose(b.Reshape(x, i % 2 == 0 ? Sizes{10, 21} : Sizes{14, 15}), 0, 1);
  b.Output(x);
  EXPECT_LT(ToString(*std::move(b).Finish()).size(), 40'000U);
}

TEST(Builder, SharesEqualNodesButNotCalls) {
  Builder b;
  const ValueId x = b.Input({kF32, {3}});
  EXPECT_EQ(b.Unary(ScalarOp::kExp, x), b.Unary(ScalarOp::kExp, x));
  EXPECT_NE(b.Cast(x, DType::kI32), b.Cast(x, DType::kI64));
  EXPECT_NE(b.ConstantLike(x, 0.0), b.ConstantLike(x, -0.0));
  EXPECT_NE(b.Input({kF32, {3}}), x);
  const op::Call call{7, {{1}}, {{1}}};
  EXPECT_NE(b.Call(call, {x}, {b.type(x)}), b.Call(call, {x}, {b.type(x)}));
}

TEST(Builder, FoldsOnlyWhatKeepsEveryValue) {
  Builder b;
  const ValueId x = b.Input({kF32, {3}});
  EXPECT_EQ(b.Mul(b.ConstantLike(x, 1), x), x);
  EXPECT_EQ(b.Add(x, b.ConstantLike(x, -0.0)), x);
  EXPECT_EQ(b.Cast(b.Cast(x, DType::kF64), kF32), x);
  EXPECT_NE(b.Add(x, b.ConstantLike(x, 0.0)), x);
  EXPECT_NE(b.Div(b.ConstantLike(x, 1), x), x);
  EXPECT_NE(b.Cast(b.Cast(x, DType::kBF16), kF32), x);
  EXPECT_FALSE(b.AsConstant(b.Mul(x, b.ConstantLike(x, 0))).has_value());
}

TEST(Builder, EmptyOperandsGiveConstants) {
  Builder b;
  const ValueId empty = b.Input({kF32, {0, 3}});
  const ValueId x = b.Input({kF32, {2, 3}});
  EXPECT_EQ(b.AsConstant(b.Reduce(ReduceKind::kProd, empty, {0})), Scalar::FromInt(1, kF32));
  EXPECT_EQ(b.AsConstant(b.Matmul(b.Transpose(empty, 0, 1), empty)), Scalar::FromInt(0, kF32));
  EXPECT_EQ(b.Concat({empty, x}, 0), x);
  EXPECT_TRUE(b.status().ok());
}

TEST(Builder, FinishKeepsEffectsAndDropsDeadNodes) {
  Builder b;
  const ValueId x = b.Input({DType::kI64, {2}});
  b.Unary(ScalarOp::kNeg, x);
  b.Call({1, {}, {{}}}, {}, {TensorType{kF32, {}}});
  b.Call({2, {}, {{}}, true}, {}, {TensorType{kF32, {}}});
  b.Check(b.Binary(ScalarOp::kLt, x, b.Arange(2)));
  const absl::StatusOr<Graph> graph = std::move(b).Finish();
  ASSERT_TRUE(graph.ok() && Verify(*graph).ok());
  EXPECT_EQ(ToString(*graph),
            "%0: i64[2] = input() index=0 strides=[1]\n"
            "%1: f32[] = call() id=2 operand_strides=[] result_strides=[[]] has_effects=true writes_outside=false\n"
            "%2: i64[2] = iota() expression=c0\n"
            "%3: bool[2] = lt(%0, %2)\n"
            "check(%3)\n");
}

// The error from misusing a builder that has one f32[2, 3] input.
std::string ErrorOf(absl::FunctionRef<void(Builder&, ValueId)> misuse) {
  Builder b;
  misuse(b, b.Input({kF32, {2, 3}}));
  return std::string(std::move(b).Finish().status().message());
}

TEST(Builder, ReportsTheFirstMisuse) {
  EXPECT_THAT(ErrorOf([](Builder& b, ValueId x) { b.Output(b.At(b.Matmul(x, x), 5, 0)); }),
              HasSubstr("matmul(f32[2, 3], f32[2, 3]) has operands whose sizes do not match"));
  EXPECT_THAT(ErrorOf([](Builder& b, ValueId x) { b.Reshape(x, {4}); }), HasSubstr("cannot reshape"));
  EXPECT_THAT(ErrorOf([](Builder& b, ValueId x) { b.Expand(x, {3}); }), HasSubstr("cannot broadcast"));
  EXPECT_THAT(ErrorOf([](Builder& b, ValueId x) { b.Permute(x, {1, 1}); }), HasSubstr("permutation"));
  EXPECT_THAT(ErrorOf([](Builder& b, ValueId x) { b.Slice(x, 1, 2, 2); }), HasSubstr("out of bounds"));
  EXPECT_THAT(ErrorOf([](Builder& b, ValueId x) { b.Flip(x, {-1}); }), HasSubstr("no dimension -1"));
  EXPECT_THAT(ErrorOf([](Builder& b, ValueId x) { b.Add(x, ValueId()); }), HasSubstr("undefined"));
  EXPECT_THAT(ErrorOf([](Builder& b, ValueId x) { b.Check(x); }), HasSubstr("bool"));
  EXPECT_THAT(ErrorOf([](Builder& b, ValueId x) { b.Output(x, {1, 1}); }), HasSubstr("overlap"));
  EXPECT_THAT(ErrorOf([](Builder& b, ValueId x) { b.WriteBack(0, x, 1, {3, 1}); }), HasSubstr("outside"));
  EXPECT_THAT(ErrorOf([](Builder& b, ValueId x) { b.Unary(ScalarOp::kExp, b.Cast(x, DType::kF16)); }),
              HasSubstr("dtypes"));
  EXPECT_THAT(ErrorOf([](Builder& b, ValueId x) { b.Expand(x, {std::int64_t{1} << 62, 2, 3}); }),
              HasSubstr("cannot have sizes"));
}

TEST(Verify, RejectsAReadBeforeItsDefinition) {
  Graph graph;
  graph.AddNode(op::Pointwise{ScalarOp::kNeg}, {ValueId{0}}, {TensorType{kF32, {}}});
  EXPECT_THAT(std::string(Verify(graph).message()), HasSubstr("node 0: an operand is not defined"));
}

}  // namespace
}  // namespace dynamo::graph
