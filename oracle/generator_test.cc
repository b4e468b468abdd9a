#include "oracle/generator.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/text.h"
#include "graph/verifier.h"
#include "oracle/element.h"
#include "oracle/input_data.h"
#include "oracle/interpreter.h"
#include "oracle/shrinker.h"
#include "oracle/tensor.h"

namespace dynamo::oracle {
namespace {

using graph::Graph;

TEST(RandomGraph, IsValidSurvivesItsTextAndCoversEveryOp) {
  std::set<std::size_t> primitives;
  std::set<graph::ScalarOp> scalar_ops;
  for (int seed = 0; seed < 2000; ++seed) {
    const absl::StatusOr<Graph> graph = RandomGraph(seed, 1 + (seed % 16));
    ASSERT_TRUE(graph.ok()) << "seed " << seed << ": " << graph.status();
    const std::string text = ToString(*graph);
    const absl::StatusOr<Graph> parsed = graph::Parse(text);
    ASSERT_TRUE(parsed.ok()) << parsed.status() << "\n" << text;
    ASSERT_EQ(ToString(*parsed), text);
    for (const graph::Node& node : graph->nodes()) {
      primitives.insert(node.op.index());
      if (const auto* pointwise = node.As<graph::op::Pointwise>()) scalar_ops.insert(pointwise->op);
    }
  }
  EXPECT_EQ(primitives.size(), std::variant_size_v<graph::Op>);
  EXPECT_EQ(scalar_ops.size(), graph::AllScalarOps().size());
}

bool IsTight(const Element& element) {
  const Bounds& bounds = element.bounds;
  return bounds.exact() || (bounds.finite() && bounds.high - bounds.low < 1e-3 * std::max(std::abs(bounds.low), 1.0L));
}

// Bounds that let anything through would make every comparison pass.
TEST(RandomGraph, HasBoundsThatHoldTheValueAndAreMostlyTight) {
  int outputs = 0;
  int tight_outputs = 0;
  for (int seed = 0; seed < 300; ++seed) {
    const Graph graph = *RandomGraph(seed, 1 + (seed % 12));
    const absl::StatusOr<Reference> reference = Interpret(graph, RandomInputs(graph, seed));
    ASSERT_TRUE(reference.ok()) << reference.status() << "\n" << ToString(graph);
    for (const Tensor& output : reference->outputs) {
      for (const Element& element : output.elements()) {
        ASSERT_TRUE(element.bounds.Contains(element.value))
            << element.value << " is outside " << element.bounds.ToString() << " with seed " << seed << "\n"
            << ToString(graph);
      }
      ++outputs;
      tight_outputs += std::ranges::count_if(output.elements(), IsTight) >= 0.9 * output.elements().size() ? 1 : 0;
    }
  }
  EXPECT_GT(tight_outputs, 0.85 * outputs);
}

TEST(SmallerGraphs, LeadToTheOneNodeAtFault) {
  const auto has_scan = [](const Graph& graph) {
    return std::ranges::any_of(graph.nodes(), &graph::Node::Is<graph::op::Scan>);
  };
  int shrunk = 0;
  for (int seed = 0; shrunk < 10; ++seed) {
    Graph graph = *RandomGraph(seed, 14);
    if (!has_scan(graph) || std::ranges::any_of(graph.nodes(), &graph::Node::Is<graph::op::Call>)) continue;
    while (true) {
      const std::vector<Graph> smaller = SmallerGraphs(graph);
      const auto next = std::ranges::find_if(smaller, has_scan);
      if (next == smaller.end()) break;
      graph = *next;
      ASSERT_TRUE(Verify(graph).ok());
    }
    EXPECT_EQ(graph.num_nodes(), 2) << ToString(graph);
    EXPECT_LE(graph.type(graph.outputs()[0].value).elements().constant(), 1) << ToString(graph);
    ++shrunk;
  }
}

}  // namespace
}  // namespace dynamo::oracle
