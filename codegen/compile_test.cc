// Each test takes one path through the loop scheduler, at sizes large enough for wide vectors, tails and threads, and
// compares the plan with the reference interpreter on every instruction set that this machine has.
#include "codegen/compile.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "codegen/cpu/target.h"
#include "codegen/testing/layers.h"
#include "oracle/comparison.h"
#include "oracle/input_data.h"
#include "oracle/interpreter.h"

namespace dynamo::codegen {
namespace {

using graph::DType;
using graph::ReduceKind;
using graph::ScalarOp;
using graph::ValueId;
using oracle::DataStyle;

class CompileTest : public ::testing::Test {
 protected:
  void ExpectMatchesReference(DataStyle style = DataStyle::kOrdinary) {
    const graph::Graph graph = b_.Build();
    const std::vector<oracle::Storage> inputs = oracle::RandomInputs(graph, static_cast<int>(style));
    const absl::StatusOr<oracle::Reference> reference = oracle::Interpret(graph, inputs);
    ASSERT_TRUE(reference.ok()) << reference.status();
    for (cpu::Isa isa : {cpu::Isa::kAvx512, cpu::Isa::kAvx2, cpu::Isa::kPortable}) {
      if (!cpu::HostSupports(isa)) continue;
      const int threads = isa == cpu::Isa::kAvx2 ? 3 : 2;
      const auto plan = Compile(graph, {.isa = std::string(cpu::Name(isa)), .threads = threads});
      ASSERT_TRUE(plan.ok()) << plan.status();
      launch_count_ = (*plan)->launch_count();
      description_ = (*plan)->Describe();
      EXPECT_EQ(oracle::ComparePlan(**plan, graph, inputs, *reference, oracle::GuardedBuffer::Flush::kEnd),
                absl::OkStatus())
          << cpu::Name(isa) << "\n"
          << (*plan)->Describe();
    }
  }

  int ProductCount() const {
    int count = 0;
    for (size_t at = 0; (at = description_.find("matmul", at)) != std::string::npos; ++at) ++count;
    return count;
  }

  testing::Layers b_;
  std::string description_;
  int launch_count_ = 0;
};

TEST_F(CompileTest, RowBuffersOnTheStackAndInScratch) {
  b_.Output(b_.Softmax(b_.Floats({120, 333}), 1));
  b_.Output(b_.Softmax(b_.Floats({4, 5003}), 1));
  ExpectMatchesReference();
}

TEST_F(CompileTest, FewRowsTimesALargeMatrix) {
  b_.Output(b_.Plus(b_.Matmul(b_.Floats({1, 384}), b_.Floats({384, 530})), 1));
  b_.Output(b_.Matmul(b_.Floats({3, 1026}), b_.Floats({1026, 200})));
  ExpectMatchesReference();
}

TEST_F(CompileTest, LongSumOfShallowProducts) {
  const auto product = [&](int depth) {
    return b_.Matmul(b_.Transpose(b_.Floats({depth, 130}), 0, 1), b_.Floats({depth, 141}));
  };
  ValueId sum = product(1);
  for (int step = 0; step < 20; ++step) sum = b_.Add(sum, product(2 + step % 7));
  b_.Output(sum);
  ExpectMatchesReference();
  EXPECT_EQ(ProductCount(), 2);
}

TEST_F(CompileTest, PartialSumOfProductsThatIsAlsoUsed) {
  const auto product = [&] { return b_.Matmul(b_.Floats({2, 100, 3}), b_.Floats({2, 3, 90})); };
  const ValueId part = b_.Add(product(), product());
  b_.Output(part);
  b_.Output(b_.Add(part, b_.Add(b_.Add(product(), product()), b_.Add(product(), product()))));
  ExpectMatchesReference();
  EXPECT_EQ(ProductCount(), 2);
}

TEST_F(CompileTest, TransposedLeftOperandWithAnEpilogueFromMemory) {
  const ValueId product = b_.Matmul(b_.Transpose(b_.Floats({70, 205}), 0, 1), b_.Floats({70, 190}));
  b_.Output(b_.Mul(product, b_.Floats({205, 190})));
  ExpectMatchesReference();
}

TEST_F(CompileTest, NormWithResidualOutput) {
  const ValueId sum = b_.Add(b_.Floats({3, 50, 260}), b_.Floats({3, 50, 260}));
  b_.Output(b_.Standardize(sum, 2));
  b_.Output(sum);
  ExpectMatchesReference();
}

TEST_F(CompileTest, ColumnsSplitIntoPaddedChunks) {
  b_.Output(b_.Standardize(b_.Floats({2039, 66}), 0));
  ExpectMatchesReference();
}

TEST_F(CompileTest, ColumnsSharedAmongThreads) {
  b_.Output(b_.Standardize(b_.Floats({300, 250}), 0));
  ExpectMatchesReference();
}

TEST_F(CompileTest, PositionsAcrossChunks) {
  b_.Output(b_.Reduce(ReduceKind::kArgMax, b_.Floats({140001}), {0}));
  b_.Output(b_.Reduce(ReduceKind::kArgMin, b_.Floats({37, 50}), {0}));
  ExpectMatchesReference(DataStyle::kRarelySpecial);
}

TEST_F(CompileTest, ShortReductionInsideAnother) {
  const ValueId x = b_.Expand(b_.Floats({101, 1, 16}), {101, 90, 16});
  const ValueId gap = b_.With(ScalarOp::kSub, x, b_.Floats({90, 16}));
  b_.Output(b_.Reduce(ReduceKind::kMin, b_.Sum(b_.Mul(gap, gap), {2}), {1}));
  ExpectMatchesReference();
}

TEST_F(CompileTest, PoolingInBothLayouts) {
  b_.Output(b_.MaxPool(b_.Floats({2, 5, 41, 67})));
  b_.Output(b_.MaxPool(b_.Permute(b_.Floats({2, 15, 14, 40}), {0, 3, 1, 2})), {2240, 1, 280, 40});
  ExpectMatchesReference();
}

TEST_F(CompileTest, TransposedTilesWithRaggedEdges) {
  b_.Output(b_.Add(b_.Floats({2, 75, 141}), b_.Transpose(b_.Floats({2, 141, 75}), 1, 2)));
  b_.Output(b_.Transpose(b_.Input({DType::kU8, {70, 50}}), 0, 1));
  ExpectMatchesReference();
}

TEST_F(CompileTest, ConcatAndPadCutTheVectorLoop) {
  const ValueId x = b_.Floats({700, 70});
  const ValueId swapped = b_.Concat({b_.Exp(b_.Slice(x, 1, 35, 35)), b_.Slice(x, 1, 0, 35)}, 1);
  b_.Output(b_.Relu(b_.Pad(b_.Add(x, swapped), {1, 2}, {0, 3}, graph::Scalar::FromDouble(5))));
  ExpectMatchesReference();
}

TEST_F(CompileTest, ScansAlongRowsAndColumns) {
  const ValueId x = b_.Floats({300, 203});
  for (int dim : {0, 1}) b_.Output(b_.Scan(ReduceKind::kSum, x, dim));
  ExpectMatchesReference();
}

TEST_F(CompileTest, GuardedLoadsInATailStayInBounds) {
  const ValueId joined = b_.Concat({b_.Floats({130, 3}), b_.Floats({130, 1})}, 1);
  b_.Output(b_.Scan(ReduceKind::kProd, joined, 1));
  ExpectMatchesReference();
}

TEST_F(CompileTest, CollidingRowsAccumulateInOrder) {
  const ValueId updates = b_.Floats({200, 300});
  const ValueId rows = b_.Expand(b_.Input({DType::kI64, {200, 1}}), {200, 300});
  b_.Output(b_.Scatter(b_.Floats({5, 300}), updates, {0, graph::Coordinate(1, 300)}, {0}, {rows}, true));
  ExpectMatchesReference(DataStyle::kSmallIntegers);
}

TEST_F(CompileTest, InputsSwapTheirContents) {
  const ValueId x = b_.Floats({100});
  const ValueId y = b_.Floats({100});
  b_.WriteBack(0, y, 0, {1});
  b_.WriteBack(1, x, 0, {1});
  ExpectMatchesReference();
}

TEST_F(CompileTest, EpiloguesOfEachTemplate) {
  const ValueId image = b_.Relu(b_.Convolution3x3(b_.Floats({2, 3, 5, 6}), 24));
  const ValueId tokens = b_.Transpose(b_.Reshape(image, {2, 24, 30}), 1, 2);
  const ValueId heads = b_.Transpose(b_.Reshape(b_.Linear(tokens, 40), {2, 30, 2, 20}), 1, 2);
  const ValueId mixed = b_.Attention(heads, heads, heads, std::nullopt, {.scale = 0.001});
  b_.Output(b_.Plus(b_.Reshape(b_.Transpose(mixed, 1, 2), {2, 30, 40}), 1));
  ExpectMatchesReference();
}

TEST_F(CompileTest, RepeatedHeadsAreSharedAndNotCopied) {
  const auto repeated = [&] {
    return b_.Reshape(b_.Expand(b_.Floats({2, 2, 1, 5, 8}), {2, 2, 3, 5, 8}), {2, 6, 5, 8});
  };
  const ValueId keys = repeated();
  const ValueId values = repeated();
  b_.Output(b_.Attention(b_.Floats({2, 6, 4, 8}), keys, values, std::nullopt, {.scale = 0.1}));
  ExpectMatchesReference();
  EXPECT_EQ(launch_count_, 1);
}

TEST_F(CompileTest, ConvolutionOverFourDimensions) {
  const ValueId input = b_.Floats({2, 4, 3, 4, 3, 5});
  b_.Output(b_.Convolution(input, b_.Floats({6, 2, 2, 2, 1, 3}),
                           {.stride = {1, 2, 1, 1}, .padding = {1, 0, 0, 1}, .dilation = {1, 1, 1, 2}, .groups = 2}));
  ExpectMatchesReference();
}

TEST_F(CompileTest, EmptyOperands) {
  const ValueId x = b_.Floats({0, 3});
  b_.Output(b_.Reduce(ReduceKind::kProd, x, {0}));
  b_.Output(b_.Matmul(b_.Transpose(x, 0, 1), x));
  b_.Output(b_.Concat({x, b_.Floats({2, 3})}, 0));
  b_.Output(x);
  ExpectMatchesReference();
}

TEST_F(CompileTest, LongSumsStayAccurate) {
  constexpr int kCount = 4'000'000;
  const ValueId x = b_.Floats({kCount});
  b_.Output(b_.Sum(x, {0}));
  b_.Output(b_.At(b_.Sum(b_.Reshape(x, {kCount / 2, 2}), {0}), 0, 1));
  std::vector<float> tenths(kCount, 0.1F);
  float whole = 0;
  float half = 0;
  ASSERT_EQ(Compile(b_.Build()).value()->Run(std::vector<void*>{tenths.data()}, std::vector<void*>{&whole, &half}),
            RunStatus::kOk);
  EXPECT_NEAR(whole, 400000, 0.4);
  EXPECT_NEAR(half, 200000, 0.2);
}

TEST_F(CompileTest, RefusesSizesThatAreNotConstants) {
  b_.Output(b_.Exp(b_.Floats({graph::Size::Symbol(graph::kSizeFamily, 0, {2, 100})})));
  EXPECT_EQ(Compile(b_.Build()).status().code(), absl::StatusCode::kUnimplemented);
}

TEST_F(CompileTest, RefusesAnUnknownInstructionSet) { EXPECT_FALSE(Compile(b_.Build(), {.isa = "mmx"}).ok()); }

}  // namespace
}  // namespace dynamo::codegen
