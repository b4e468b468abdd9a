#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "codegen/backward/flow_network.h"
#include "codegen/backward/partition.h"
#include "codegen/backward/tangents.h"
#include "graph/builder.h"
#include "gtest/gtest.h"

namespace dynamo::codegen {
namespace {

using graph::Builder;
using graph::DType;
using graph::ScalarOp;
using graph::ValueId;

template <typename Op>
int Count(const graph::Graph& graph) {
  return static_cast<int>(std::ranges::count_if(graph.nodes(), [](const graph::Node& node) { return node.Is<Op>(); }));
}

TEST(FlowNetworkTest, NoCutIsSmaller) {
  constexpr int kVertices = 8;
  struct Edge {
    int from, to, capacity;
  };
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): the test must be repeatable.
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<Edge> edges(20);
    FlowNetwork network(kVertices);
    for (Edge& edge : edges) {
      edge = {below(kVertices), below(kVertices), below(9)};
      network.AddEdge(edge.from, edge.to, edge.capacity);
    }
    const auto weight = [&](unsigned sink_side) {
      int total = 0;
      for (const auto& [from, to, capacity] : edges)
        total += (~sink_side >> from & sink_side >> to & 1) != 0 ? capacity : 0;
      return total;
    };
    unsigned found = 0;
    for (int vertex = 0; const bool is_late : std::move(network).SinkSide(0, 1)) found |= unsigned{is_late} << vertex++;
    ASSERT_EQ(found % 4, 2);
    for (unsigned other = 2; other < 1U << kVertices; other += 4) {
      ASSERT_LE(weight(found), weight(other));
      ASSERT_TRUE(weight(found) < weight(other) || (found & ~other) == 0);
    }
  }
}

// y = sin(sin(x w)) and the gradient of w.
graph::Graph TwoSines() {
  Builder b;
  const ValueId x = b.Input({DType::kF32, {64, 8}});
  const ValueId w = b.Input({DType::kF32, {8, 32}});
  const ValueId tangent = b.Input({DType::kF32, {64, 32}});
  const ValueId product = b.Matmul(x, w);
  const ValueId inner = b.Unary(ScalarOp::kSin, product);
  b.Output(b.Unary(ScalarOp::kSin, inner));
  const ValueId slope = b.Mul(b.Mul(tangent, b.Unary(ScalarOp::kCos, inner)), b.Unary(ScalarOp::kCos, product));
  b.Output(b.Matmul(b.Transpose(x, 0, 1), slope));
  return std::move(b).Finish().value();
}

TEST(PartitionTest, SavesOneValueForAChainAndRepeatsNoProduct) {
  const Partition partition = PartitionJoint(TwoSines(), {{true, true}, {false}}).value();
  ASSERT_EQ(partition.saved.size(), 2);
  EXPECT_TRUE(partition.saved[0].is_input);
  ASSERT_EQ(partition.forward.outputs().size(), 2);
  EXPECT_TRUE(partition.forward.producer(partition.forward.outputs()[1].value).Is<graph::op::Matmul>());
  EXPECT_EQ(Count<graph::op::Matmul>(partition.backward), 1);
}

TEST(PartitionTest, CopiesAnInputThatMayChange) {
  const Partition partition = PartitionJoint(TwoSines(), {{false, true}, {false}}).value();
  EXPECT_EQ(std::ranges::count(partition.saved, true, &Partition::Saved::is_input), 0);
  EXPECT_EQ(partition.forward.outputs().size(), 3);
}

TEST(PartitionTest, SavesAMaskRatherThanItsSource) {
  Builder b;
  const ValueId x = b.Input({DType::kF32, {1000}});
  const ValueId tangent = b.Input({DType::kF32, {1000}});
  const ValueId zero = b.ConstantLike(x, 0);
  b.Output(b.Binary(ScalarOp::kMax, x, zero));
  b.Output(b.Select(b.Binary(ScalarOp::kLe, x, zero), zero, tangent));
  const Partition partition = PartitionJoint(std::move(b).Finish().value(), {{false}, {false}}).value();
  ASSERT_EQ(partition.saved.size(), 1);
  EXPECT_EQ(partition.backward.dtype(partition.backward.inputs()[0]), DType::kBool);
}

TEST(TangentsTest, NothingIsComputedFromAnAbsentTangent) {
  Builder b;
  const ValueId saved = b.Input({DType::kF32, {4, 4}});
  const ValueId first = b.Input({DType::kF32, {4, 4}});
  const ValueId second = b.Input({DType::kF32, {4, 4}});
  b.Output(b.Add(b.Matmul(first, saved), second));
  b.Output(b.Mul(first, saved));
  const std::optional<graph::Sizes> strides[] = {std::nullopt, graph::Sizes{0, 1}};
  const graph::Graph fitted = FitToTangents(std::move(b).Finish().value(), strides, {true, false}).value();
  EXPECT_EQ(Count<graph::op::Matmul>(fitted), 0);
  EXPECT_EQ(fitted.outputs().size(), 1);
  EXPECT_EQ(fitted.input_strides(2), (graph::Sizes{0, 1}));
}

}  // namespace
}  // namespace dynamo::codegen
