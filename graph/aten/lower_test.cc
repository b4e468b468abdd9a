// The form of lowered programs. Their values are compared with eager in runtime/python/tests/ops_test.py.

#include "graph/aten/lower.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "graph/aten/test_program.h"
#include "graph/verifier.h"

namespace dynamo::graph::aten {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using enum OutputSource::Kind;

class LowerTest : public ProgramTest {
 protected:
  Lowered LowerTo(const std::vector<TensorId>& outputs) {
    Lowered lowered = Lower(program_, outputs, DType::kF32).value();
    EXPECT_EQ(Verify(lowered.graph), absl::OkStatus());
    return lowered;
  }

  std::string Refusal() { return std::string(Lower(program_, {}, DType::kF32).status().message()); }
};

template <typename T>
int Count(const Lowered& lowered) {
  return std::ranges::count_if(lowered.graph.nodes(), &Node::Is<T>);
}

TEST_F(LowerTest, OutputsKeepTheirAliasing) {
  const TensorId x = Input({4, 6});
  const TensorId y = Record("neg", {x});
  const Lowered lowered = LowerTo({x, Select(x, 0, 1), y, Select(y, 1, 2)});
  EXPECT_THAT(lowered.graph.outputs(), SizeIs(1));
  EXPECT_THAT(
      lowered.outputs,
      ElementsAre(FieldsAre(kInput, 0, Layout{{4, 6}, {6, 1}, 0}), FieldsAre(kViewOfInput, 0, Layout{{6}, {1}, 6}),
                  FieldsAre(kBuffer, 0, Layout{{4, 6}, {6, 1}, 0}), FieldsAre(kViewOfBuffer, 0, Layout{{4}, {6}, 2})));
}

TEST_F(LowerTest, ALoneViewOfAWholeResultKeepsItsBase) {
  EXPECT_EQ(LowerTo({Record("t", {Record("neg", {Input({4, 6})})})}).outputs.at(0).kind, kViewOfBuffer);
}

TEST_F(LowerTest, ALoneRestridedResultIsItsOwnBuffer) {
  const Lowered lowered = LowerTo({Record("t_", {Record("neg", {Input({4, 6})})})});
  EXPECT_EQ(lowered.outputs.at(0).kind, kBuffer);
  EXPECT_THAT(lowered.graph.outputs()[0].strides, ElementsAre(1, 6));
}

TEST_F(LowerTest, EqualResultsGetStorageOfTheirOwn) {
  const TensorId x = Input({3});
  const Lowered lowered = LowerTo({Record("clone", {x, kNone}), Record("mul.Tensor", {x, Int(1)})});
  EXPECT_THAT(lowered.graph.outputs(), SizeIs(2));
}

TEST_F(LowerTest, UpdatingARowWritesBackThatRowAlone) {
  const TensorId cache = Input({100, 8});
  const TensorId row = Select(cache, 0, 7);
  Record("mul_.Tensor", {row, Int(2)});
  Record("copy_", {Select(cache, 0, 7), row});
  const Lowered lowered = LowerTo({Record("neg", {Select(cache, 0, 8)})});
  ASSERT_THAT(lowered.graph.write_backs(), SizeIs(1));
  EXPECT_EQ(lowered.graph.write_backs()[0].offset, 56);
  EXPECT_THAT(lowered.graph.sizes(lowered.graph.write_backs()[0].value), ElementsAre(8));
  EXPECT_EQ(Count<op::Scatter>(lowered), 0);
  EXPECT_THAT(lowered.written_inputs, ElementsAre(FieldsAre(0, 2)));
}

TEST_F(LowerTest, AWriteReachesViewsMadeBeforeIt) {
  const TensorId y = Record("neg", {Input({4, 6})});
  const TensorId column = Select(y, 1, 0);
  Record("zero_", {Select(y, 0, 1)});
  const Lowered lowered = LowerTo({Record("clone", {column, kNone})});
  const Node& read = lowered.graph.producer(lowered.graph.outputs()[0].value);
  EXPECT_TRUE(lowered.graph.producer(read.operands.at(0)).Is<op::Scatter>());
  EXPECT_THAT(lowered.written_inputs, IsEmpty());
}

TEST_F(LowerTest, OverwritingAWholeResultThroughAViewNeedsNoScatter) {
  const TensorId y = Record("neg", {Input({4, 6})});
  Record("relu_", {Record("view", {y, Sizes{2, 12}})});
  EXPECT_EQ(Count<op::Scatter>(LowerTo({y})), 0);
}

TEST_F(LowerTest, AnInputWithGapsIsDeclaredFlat) {
  const Lowered lowered = LowerTo({Record("neg", {program_.AddInput(DType::kF32, {4, 5}, {15, 3})})});
  EXPECT_THAT(lowered.graph.sizes(lowered.graph.inputs()[0]), ElementsAre(58));
}

TEST_F(LowerTest, UnusedOpsVanishButKeepTheirChecks) {
  const TensorId index = Input({5}, DType::kI64);
  Record("embedding", {Input({4, 2}), index, Int(-1), Scalar::FromBool(false), Scalar::FromBool(false)});
  Record("floor_divide", {index, index});
  const Lowered lowered = LowerTo({});
  EXPECT_EQ(Count<op::Gather>(lowered), 0);
  EXPECT_EQ(Count<op::Check>(lowered), 2);
}

TEST_F(LowerTest, IndexingByARangeIsAView) {
  const TensorId range = Record("arange", {Int(3), kNone, kNone, kNone, kNone});
  const Lowered lowered = LowerTo({Record("index_select", {Input({4, 2}), Int(0), range})});
  EXPECT_EQ(Count<op::Gather>(lowered), 0);
  EXPECT_EQ(Count<op::Check>(lowered), 0);
}

TEST_F(LowerTest, ManyWritesToAnInputBecomeOneWriteBack) {
  const TensorId x = Input({200, 2});
  for (int row = 0; row < 100; ++row) Record("zero_", {Select(x, 0, row)});
  EXPECT_THAT(LowerTo({}).graph.write_backs(), SizeIs(1));
}

TEST_F(LowerTest, AttentionSharesRepeatedHeads) {
  const TensorId expanded = Record("expand", {Input({1, 2, 1, 5, 8}), Sizes{1, 2, 3, 5, 8}});
  const TensorId copy = Record("clone", {expanded, MemoryFormat::kContiguous});
  const TensorId key = Record("view", {copy, Sizes{1, 6, 5, 8}});
  const Lowered lowered =
      LowerTo({Record("_scaled_dot_product_flash_attention_for_cpu", {Input({1, 6, 5, 8}), key, key, Real(0)})});
  const Node& attention = lowered.graph.producer(lowered.graph.outputs()[0].value);
  EXPECT_THAT(lowered.graph.sizes(attention.operands.at(1)), ElementsAre(1, 2, 5, 8));
}

TEST_F(LowerTest, RandomOpsRunInOrderEvenIfUnused) {
  Record("rand", {Sizes{3}, kNone, kNone, kNone, kNone});
  const TensorId x = Input({3});
  Record("uniform_", {x, Real(0), Real(1), kNone});
  const Lowered lowered = LowerTo({});
  EXPECT_EQ(Count<op::Call>(lowered), 2);
  EXPECT_THAT(lowered.opaque_calls, ElementsAre(FieldsAre(0, IsEmpty(), IsEmpty(), ElementsAre(0)),
                                                FieldsAre(1, ElementsAre(x), ElementsAre(x), IsEmpty())));
  EXPECT_THAT(lowered.graph.write_backs(), SizeIs(1));
}

TEST_F(LowerTest, BatchNormWritesItsStatisticsWithoutAVersionBump) {
  Record("native_batch_norm",
         {Input({2, 3}), kNone, kNone, Input({3}), Input({3}), Scalar::FromBool(true), Real(0.1), Real(1e-5)});
  EXPECT_THAT(LowerTo({}).written_inputs, ElementsAre(FieldsAre(1, 0), FieldsAre(2, 0)));
}

TEST_F(LowerTest, RefusesAWriteWhoseResultDependsOnTheKernelsOrder) {
  const TensorId x = Input({4, 6});
  Record("mul_.Tensor", {Slice(x, 1, 1, 6), Slice(x, 1, 0, 5)});
  EXPECT_THAT(Refusal(), HasSubstr("mul_.Tensor: it writes to a tensor that may overlap an operand"));
}

TEST_F(LowerTest, RefusesAWriteToOverlappingWindows) {
  Record("relu_", {Record("unfold", {Input({8}), Int(0), Int(4), Int(2)})});
  EXPECT_THAT(Refusal(), HasSubstr("may overlap itself"));
}

TEST_F(LowerTest, RefusesAViewAsAnotherDType) {
  const Result bits = {Result::Kind::kView, 0, DType::kI32, {{3}, {1}, 0}};
  program_.AddCall({.name = "view.dtype", .arguments = {Input({3}), DType::kI32}}, {bits});
  EXPECT_THAT(Refusal(), HasSubstr("another dtype"));
}

TEST_F(LowerTest, UnusedInputsCanBeDropped) {
  Input({1});
  const TensorId y = Record("neg", {Input({2})});
  EXPECT_THAT(program_.RemoveUnusedInputs({y}), ElementsAre(1));
  EXPECT_THAT(LowerTo({y}).graph.inputs(), SizeIs(1));
}

}  // namespace
}  // namespace dynamo::graph::aten
