#include "codegen/passes/hoist_checks.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "codegen/passes/rewrite.h"

namespace dynamo::codegen {
namespace {

namespace op = graph::op;

bool WritesOutside(const graph::Node& node) { return node.Is<op::Call>() && node.As<op::Call>()->writes_outside; }

}  // namespace

absl::StatusOr<graph::Graph> HoistChecks(graph::Graph graph) {
  const bool writes = !graph.write_backs().empty() || std::ranges::any_of(graph.nodes(), WritesOutside);
  if (!writes || std::ranges::none_of(graph.nodes(), &graph::Node::Is<op::Check>)) return graph;

  std::vector<bool> early(graph.num_nodes());
  bool before_early_effect = false;
  for (int i = graph.num_nodes(); i-- > 0;) {
    const graph::Node& node = graph.nodes()[i];
    const bool has_effects = node.Is<op::Call>() && node.HasEffects();
    if (node.Is<op::Check>() || node.Is<op::Input>() || (has_effects && before_early_effect)) early[i] = true;
    if (!early[i]) continue;
    if (WritesOutside(node)) {
      return absl::UnimplementedError("a check can only run after a call whose effects cannot be undone");
    }
    before_early_effect |= has_effects;
    for (graph::ValueId operand : node.operands) early[graph.producer_id(operand).index] = true;
  }

  std::vector<graph::NodeId> order;
  for (bool turn : {true, false}) {
    for (int i = 0; i < graph.num_nodes(); ++i) {
      if (early[i] == turn) order.push_back({i});
    }
  }
  graph::Builder builder;
  return Rewrite(graph, builder, [](const graph::Node&, graph::ValueSpan) { return std::nullopt; }, order);
}

}  // namespace dynamo::codegen
