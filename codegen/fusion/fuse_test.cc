#include "codegen/fusion/fuse.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "codegen/testing/layers.h"

namespace dynamo::codegen {
namespace {

using graph::DType;
using graph::ScalarOp;
using graph::ValueId;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

class FuseTest : public ::testing::Test {
 protected:
  // Fuses the graph, and describes each step.
  std::vector<std::string> Steps() {
    schedule_ = Fuse(b_.Build(), {.threads = 2}).value();
    std::vector<std::string> steps;
    for (const Step& step : schedule_.steps) {
      const auto* nest = std::get_if<LoopNest>(&step.work);
      steps.push_back(nest != nullptr ? Describe(*nest) : "call");
    }
    return steps;
  }

  const LoopNest& Nest(int step) const { return std::get<LoopNest>(schedule_.steps[step].work); }

  bool WritesInput(int step) const {
    return std::ranges::any_of(Nest(step).sinks, [&](const Sink& sink) {
      const Location target = schedule_.steps[step].arguments[sink.access.argument];
      return sink.kind != Sink::Kind::kCheck && schedule_.buffers[target.buffer].kind == Buffer::Kind::kInput;
    });
  }

  // `matrix` with `row` in place of its fourth row.
  ValueId WithRow(ValueId matrix, ValueId row) {
    return b_.Scatter(matrix, row, {3, graph::Coordinate(0, b_.sizes(row)[0])});
  }

  testing::Layers b_;
  Schedule schedule_;
};

TEST_F(FuseTest, PointwiseOpsAndViewsAreOneNest) {
  const ValueId x = b_.Floats({64, 48});
  b_.Output(b_.Relu(b_.Add(b_.Reshape(b_.Exp(x), {48, 64}), b_.Transpose(x, 0, 1))));
  EXPECT_THAT(Steps(), ElementsAre("loops [48, 64] { load*2 exp add max store }"));
}

TEST_F(FuseTest, SoftmaxIsOneNestWithOneLoadAndOneExponential) {
  b_.Output(b_.Softmax(b_.Floats({256, 512}), 1));
  EXPECT_THAT(Steps(), ElementsAre("loops [256, 512] { load reduce_max[512] sub exp reduce_add[512] div store }"));
}

TEST_F(FuseTest, NormAlsoStoresTheResidualSumThatItReads) {
  const ValueId sum = b_.Add(b_.Floats({256, 512}), b_.Floats({256, 512}));
  b_.Output(b_.Standardize(sum, 1));
  b_.Output(sum);
  EXPECT_THAT(Steps(), ElementsAre(AllOf(HasSubstr("load*2"), HasSubstr("store*2"))));
}

TEST_F(FuseTest, OutputsOfOneOperandShareANest) {
  const ValueId angle = b_.Floats({256, 64});
  for (ScalarOp op : {ScalarOp::kSin, ScalarOp::kCos}) b_.Output(b_.Unary(op, angle));
  EXPECT_THAT(Steps(), ElementsAre("loops [256, 64] { load cos sin store*2 }"));
}

TEST_F(FuseTest, ColumnStatisticsAreNotRecomputedForEachRow) {
  b_.Output(b_.Standardize(b_.Floats({100, 250}), 0));
  EXPECT_THAT(Steps(), ElementsAre(AllOf(StartsWith("loops [250]"), HasSubstr("rsqrt"), HasSubstr("store*2")),
                                   "loops [100, 250] { load*3 sub mul store }"));
}

TEST_F(FuseTest, NestedReductionsNeverStoreTheirSpace) {
  const ValueId x = b_.Expand(b_.Floats({512, 1, 16}), {512, 512, 16});
  const ValueId gap = b_.With(ScalarOp::kSub, x, b_.Floats({512, 16}));
  b_.Output(b_.Reduce(graph::ReduceKind::kMin, b_.Sum(b_.Mul(gap, gap), {2}), {1}));
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("loops [512] ")));
}

TEST_F(FuseTest, CostlyOpUnderABroadcastIsComputedOnce) {
  const ValueId x = b_.Floats({64, 256, 64});
  b_.Output(b_.With(ScalarOp::kMul, x, b_.Unary(ScalarOp::kCos, b_.Floats({256, 64}))));
  EXPECT_THAT(Steps(), ElementsAre("loops [256, 64] { load cos store }", Not(HasSubstr("cos"))));
}

TEST_F(FuseTest, CheapOpUnderABroadcastIsRecomputed) {
  const ValueId x = b_.Floats({64, 256, 64});
  b_.Output(b_.With(ScalarOp::kMul, x, b_.Plus(b_.Floats({256, 64}), 1)));
  EXPECT_EQ(Steps().size(), 1);
}

TEST_F(FuseTest, BiasActivationAndResidualAreAnEpilogueAcrossReshapes) {
  const ValueId x = b_.Floats({2, 64, 96});
  b_.Output(b_.Add(b_.Relu(b_.Linear(x, 96)), x));
  EXPECT_THAT(Steps(), ElementsAre("matmul 128x96/96,1 96x96/1,96 -> [128, 96] { load*2 add*2 max store }"));
}

TEST_F(FuseTest, HeadsReachAndLeaveAttentionAsStrides) {
  const ValueId qkv = b_.Linear(b_.Floats({2, 16, 64}), 192);
  const auto heads = [&](int part) {
    return b_.Transpose(b_.Reshape(b_.Slice(qkv, 2, part * 64, 64), {2, 16, 4, 16}), 1, 2);
  };
  const ValueId mixed = b_.Attention(heads(0), heads(1), heads(2), std::nullopt, {});
  b_.Output(b_.Linear(b_.Reshape(b_.Transpose(mixed, 1, 2), {2, 16, 64}), 64));
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("matmul"), StartsWith("attention"), StartsWith("matmul")));
}

TEST_F(FuseTest, ImagesStayChannelsLastBetweenConvolutions) {
  const ValueId pooled = b_.MaxPool(b_.Relu(b_.Convolution3x3(b_.Floats({2, 3, 32, 32}), 24)));
  b_.Output(b_.Sum(b_.Convolution3x3(pooled, 40), {2, 3}));
  EXPECT_THAT(Steps(),
              ElementsAre(AllOf(StartsWith("convolution"), HasSubstr("max")), StartsWith("loops [2, 16, 16, 24]"),
                          StartsWith("convolution 2x24x16x16/6144,1,384,24"), StartsWith("loops [2, 40]")));
}

TEST_F(FuseTest, DepthwiseConvolutionIsFlankedByTransposesIfTheBorderIsChannelsFirst) {
  const ValueId image = b_.Floats({1, 32, 8, 8});
  b_.Output(b_.Convolution(image, b_.Floats({32, 1, 3, 3}), {{1, 1}, {1, 1}, {1, 1}, /*groups=*/32}));
  EXPECT_THAT(Steps(), ElementsAre("loops [8, 8, 32] { load store }", StartsWith("convolution"),
                                   "loops [32, 8, 8] { load store }"));
}

TEST_F(FuseTest, ProducersWriteStraightIntoTheirSliceOfAConcat) {
  const ValueId x = b_.Floats({32, 64});
  b_.Output(b_.Concat({b_.Linear(x, 16), b_.Exp(x)}, 1));
  EXPECT_THAT(Steps(), ::testing::UnorderedElementsAre(StartsWith("matmul"), "loops [32, 64] { load exp store }"));
}

TEST_F(FuseTest, EqualLayersGiveEqualNests) {
  ValueId x = b_.Floats({8, 32});
  for (int layer = 0; layer < 4; ++layer) x = b_.Add(x, b_.Linear(b_.Standardize(x, 1), 32));
  b_.Output(x);
  ASSERT_EQ(Steps().size(), 8);
  for (int step = 2; step < 8; ++step) EXPECT_TRUE(Nest(step) == Nest(step % 2)) << step;
}

TEST_F(FuseTest, LongChainIsCutIntoNestsOfBoundedSize) {
  ValueId x = b_.Floats({100});
  for (int i = 0; i < 10000; ++i) x = b_.Mul(b_.Plus(x, 1), x);
  b_.Output(x);
  const int count = static_cast<int>(Steps().size());
  EXPECT_LT(count, 100);
  for (int step = 0; step < count; ++step) EXPECT_LT(Nest(step).exprs.size(), 500);
}

TEST_F(FuseTest, PointwiseUpdateHappensInPlace) {
  b_.WriteBack(0, b_.Plus(b_.Floats({64, 64}), 1), 0, {64, 1});
  EXPECT_THAT(Steps(), ElementsAre("loops [64, 64] { load add store }"));
  EXPECT_TRUE(WritesInput(0));
}

TEST_F(FuseTest, UpdateThatReadsOtherElementsIsStaged) {
  const ValueId x = b_.Floats({64, 64});
  b_.WriteBack(0, b_.Add(x, b_.Transpose(x, 0, 1)), 0, {64, 1});
  ASSERT_EQ(Steps().size(), 2);
  EXPECT_FALSE(WritesInput(0));
}

TEST_F(FuseTest, UpdatingARowOfACacheCostsARow) {
  const ValueId cache = b_.Floats({1000, 64});
  const ValueId updated = WithRow(cache, b_.Floats({64}));
  b_.WriteBack(0, updated, 0, {64, 1});
  b_.Output(b_.Sum(updated, {1}));
  EXPECT_THAT(Steps(), ElementsAre("loops [64] { load store }", HasSubstr("reduce_add")));
}

TEST_F(FuseTest, ChainOfScattersSharesOneBuffer) {
  ValueId table = b_.Exp(b_.Floats({1000, 64}));
  for (int i = 0; i < 3; ++i) table = WithRow(table, b_.Plus(b_.At(table, 0, i), 1));
  b_.Output(b_.Sum(table, {1}));
  const std::vector<std::string> steps = Steps();
  EXPECT_THAT(steps, Each(Not("loops [1000, 64] { load store }")));
}

TEST_F(FuseTest, InputIsNotWrittenBeforeACallThatMayFail) {
  const ValueId updated = b_.Plus(b_.Floats({64}), 1);
  b_.WriteBack(0, updated, 0, {1});
  b_.Output(b_.Opaque(0, updated));
  EXPECT_THAT(Steps(), ElementsAre(HasSubstr("add"), "call", "loops [64] { load store }"));
  EXPECT_FALSE(WritesInput(0));
}

TEST_F(FuseTest, RefusesToCopyATypeThatKernelsCannotHold) {
  b_.Output(b_.Input({DType::kComplex64, {4}}));
  EXPECT_EQ(Fuse(b_.Build(), {}).status().code(), absl::StatusCode::kUnimplemented);
}

}  // namespace
}  // namespace dynamo::codegen
