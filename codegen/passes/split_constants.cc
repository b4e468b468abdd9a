#include "codegen/passes/split_constants.h"

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <string_view>
#include <type_traits>
#include <utility>

#include "codegen/passes/layout.h"
#include "graph/attributes.h"
#include "graph/builder.h"

namespace dynamo::codegen {
namespace {

using graph::Node;
using graph::ValueId;
namespace op = graph::op;

// A larger table of positions, such as a mask, is quicker to compute than to read.
constexpr int64_t kMostPositions = 1 << 18;

bool IsStatic(const graph::Graph& graph, const Node& node) {
  bool is_static = std::ranges::all_of(graph.sizes(node.result()), &graph::Size::is_constant);
  graph::ForEachAttribute(node.op, [&]<typename Field>(std::string_view /*name*/, const Field& field) {
    if constexpr (std::is_same_v<Field, graph::Size>) is_static &= !field.is_dynamic();
    if constexpr (std::is_same_v<Field, graph::Sizes>)
      is_static &= std::ranges::none_of(field, &graph::Size::is_dynamic);
  });
  return is_static;
}

// For each constant value, about how many of its elements are not repeats; for any other, 0.
std::vector<int64_t> DistinctElements(const graph::Graph& graph, const std::vector<bool>& is_constant) {
  std::vector<int64_t> distinct(graph.num_values());
  const auto of = [&](ValueId value) { return distinct[value.index]; };
  for (const Node& node : graph.nodes()) {
    const auto* input = node.As<op::Input>();
    if (node.Is<op::Call>() || node.Is<op::Check>() || (input != nullptr && !is_constant[input->index]) ||
        std::ranges::count(node.operands, 0, of) > 0 || !IsStatic(graph, node)) {
      continue;
    }
    int64_t most = node.Is<op::Constant>() ? 1 : node.Is<op::Iota>() ? kMostPositions : INT64_MAX;
    if (node.Is<op::Pointwise>() || node.Is<op::Reindex>()) most = of(*std::ranges::max_element(node.operands, {}, of));
    distinct[node.result().index] = std::min(most, graph.type(node.result()).elements().constant());
  }
  return distinct;
}

// The values that `constants` gives.
std::vector<bool> ChooseStored(const graph::Graph& graph, const std::vector<int64_t>& distinct) {
  std::vector<bool> is_needed(graph.num_values());
  std::vector<bool> is_stored(graph.num_values());
  for (const graph::Output& output : graph.outputs()) is_needed[output.value.index] = true;
  for (const graph::WriteBack& write : graph.write_backs()) is_needed[write.value.index] = true;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (node.results.size() == 1 && distinct[node.result().index] > 0) {
      const ValueId value = node.result();
      if (!is_needed[value.index]) continue;
      const bool is_work = !node.operands.empty() && !node.Is<op::Reindex>() && !NarrowSource(graph, value);
      is_stored[value.index] = is_work && distinct[value.index] == graph.type(value).elements().constant();
      if (is_stored[value.index]) continue;
    }
    for (const ValueId operand : node.operands) is_needed[operand.index] = true;
  }
  return is_stored;
}

// One of the two graphs, while it is built.
struct Half {
  void Clone(const graph::Graph& graph, const Node& node) {
    graph::ValueIds operands;
    for (const ValueId operand : node.operands) operands.push_back(copies[operand.index]);
    const graph::ValueIds results = builder.Clone(graph, node, operands);
    for (size_t k = 0; k < results.size(); ++k) copies[node.results[k].index] = results[k];
  }

  std::vector<ValueId> copies;
  graph::Builder builder = {};
};

}  // namespace

absl::StatusOr<SplitGraph> SplitConstants(const graph::Graph& graph, const std::vector<bool>& is_constant) {
  const std::vector<int64_t> distinct = DistinctElements(graph, is_constant);
  const std::vector<bool> is_stored = ChooseStored(graph, distinct);
  Half constants = {std::vector<ValueId>(graph.num_values())};
  Half rest = {constants.copies};
  for (const ValueId input : graph.inputs()) {
    rest.Clone(graph, graph.producer(input));
    if (distinct[input.index] > 0) {
      constants.Clone(graph, graph.producer(input));
    } else {
      constants.builder.Input({});
    }
  }
  PreferredLayouts layouts(graph);
  for (const Node& node : graph.nodes()) {
    if (node.Is<op::Input>()) continue;
    const bool is_folded = node.results.size() == 1 && distinct[node.result().index] > 0;
    if (is_folded) constants.Clone(graph, node);
    if (!is_folded || !is_stored[node.result().index]) {
      rest.Clone(graph, node);
      continue;
    }
    const ValueId value = node.result();
    const graph::Sizes strides = DenseStrides(graph.sizes(value), layouts.Order(value));
    constants.builder.Output(constants.copies[value.index], strides);
    rest.copies[value.index] = rest.builder.Input(graph.type(value), strides);
  }
  for (const graph::Output& output : graph.outputs())
    rest.builder.Output(rest.copies[output.value.index], output.strides);
  for (const graph::WriteBack& write : graph.write_backs()) {
    rest.builder.WriteBack(write.input, rest.copies[write.value.index], write.offset, write.strides);
  }
  absl::StatusOr<graph::Graph> first = std::move(constants.builder).Finish();
  absl::StatusOr<graph::Graph> second = std::move(rest.builder).Finish();
  if (!first.ok() || !second.ok()) return first.ok() ? second.status() : first.status();
  return SplitGraph{*std::move(first), *std::move(second)};
}

}  // namespace dynamo::codegen
