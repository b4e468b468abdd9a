#include "graph/graph.h"

#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace dynamo::graph {
namespace {

std::vector<bool> FindLiveNodes(const Graph& graph) {
  std::vector<bool> live(graph.num_nodes());
  const auto keep = [&](ValueId value) { live[graph.producer_id(value).index] = true; };
  for (ValueId input : graph.inputs()) keep(input);
  for (const Output& output : graph.outputs()) keep(output.value);
  for (const WriteBack& write_back : graph.write_backs()) keep(write_back.value);
  for (int i = graph.num_nodes() - 1; i >= 0; --i) {
    const Node& node = graph.nodes()[i];
    if (!live[i] && !node.HasEffects()) continue;
    live[i] = true;
    for (ValueId operand : node.operands) keep(operand);
  }
  return live;
}

}  // namespace

std::string_view Name(ReduceKind kind) {
  constexpr std::string_view kNames[] = {"sum", "prod", "min", "max", "any", "all", "argmin", "argmax"};
  return kNames[static_cast<std::size_t>(kind)];
}

bool Node::HasEffects() const {
  const auto* call = As<op::Call>();
  return call != nullptr ? call->has_effects || call->writes_outside : Is<op::Check>();
}

NodeId Graph::AddNode(Op op, ValueSpan operands, absl::Span<const TensorType> results) {
  const NodeId id{num_nodes()};
  // The arguments may point into the stores that are about to grow.
  Node node{std::move(op), ValueIds(operands.begin(), operands.end()), {}};
  absl::InlinedVector<TensorType, 1> types(results.begin(), results.end());
  for (TensorType& type : types) {
    node.results.push_back({num_values()});
    values_.push_back({std::move(type), id});
  }
  if (node.Is<op::Input>() && !node.results.empty()) inputs_.push_back(node.result());
  nodes_.push_back(std::move(node));
  return id;
}

Graph RemoveDeadNodes(const Graph& graph) {
  const std::vector<bool> live = FindLiveNodes(graph);
  Graph pruned;
  std::vector<ValueId> renamed(graph.num_values());
  for (int i = 0; i < graph.num_nodes(); ++i) {
    if (!live[i]) continue;
    const Node& node = graph.nodes()[i];
    ValueIds operands;
    for (ValueId operand : node.operands) operands.push_back(renamed[operand.index]);
    absl::InlinedVector<TensorType, 1> types;
    for (ValueId result : node.results) types.push_back(graph.type(result));
    const Node& copy = pruned.node(pruned.AddNode(node.op, operands, types));
    for (std::size_t r = 0; r < types.size(); ++r) renamed[node.results[r].index] = copy.results[r];
  }
  for (const Output& output : graph.outputs()) pruned.AddOutput({renamed[output.value.index], output.strides});
  for (const WriteBack& write : graph.write_backs()) {
    pruned.AddWriteBack({write.input, renamed[write.value.index], write.offset, write.strides});
  }
  return pruned;
}

}  // namespace dynamo::graph
