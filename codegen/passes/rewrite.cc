#include "codegen/passes/rewrite.h"

#include <utility>
#include <vector>

namespace dynamo::codegen {

absl::StatusOr<graph::Graph> Rewrite(const graph::Graph& graph, graph::Builder& builder, RewriteRule rule,
                                     absl::Span<const graph::NodeId> order) {
  std::vector<graph::ValueId> rebuilt(graph.num_values());
  for (int i = 0; i < graph.num_nodes(); ++i) {
    const graph::Node& node = graph.node(order.empty() ? graph::NodeId{i} : order[i]);
    graph::ValueIds operands;
    for (graph::ValueId operand : node.operands) operands.push_back(rebuilt[operand.index]);
    std::optional<graph::ValueIds> results = rule(node, operands);
    if (!results) results = builder.Clone(graph, node, operands);
    if (!builder.status().ok()) return builder.status();
    for (size_t r = 0; r < node.results.size(); ++r) rebuilt[node.results[r].index] = (*results)[r];
  }
  for (const graph::Output& output : graph.outputs()) builder.Output(rebuilt[output.value.index], output.strides);
  for (const graph::WriteBack& write : graph.write_backs()) {
    builder.WriteBack(write.input, rebuilt[write.value.index], write.offset, write.strides);
  }
  return std::move(builder).Finish();
}

std::vector<int> CountUses(const graph::Graph& graph) {
  std::vector<int> uses(graph.num_values());
  for (const graph::Node& node : graph.nodes()) {
    for (const graph::ValueId operand : node.operands) ++uses[operand.index];
  }
  for (const graph::Output& output : graph.outputs()) ++uses[output.value.index];
  for (const graph::WriteBack& write : graph.write_backs()) ++uses[write.value.index];
  return uses;
}

}  // namespace dynamo::codegen
