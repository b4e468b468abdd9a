#include "codegen/passes/share_heads.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "codegen/passes/rewrite.h"

namespace dynamo::codegen {
namespace {

using graph::Size;
using graph::ValueId;
namespace op = graph::op;

constexpr int kHeadDim = 1;

// Whether `value` is a view in which each run of `repeats` heads is one head.
bool Repeats(const graph::Graph& graph, ValueId value, int64_t repeats) {
  const auto* reindex = graph.producer(value).As<op::Reindex>();
  if (reindex == nullptr) return false;
  const int64_t heads = graph.sizes(value)[kHeadDim].constant();
  const Size run = Size::Symbol('h', 0, {0, heads / repeats - 1});
  const Size within_run = Size::Symbol('h', 1, {0, repeats - 1});
  return std::ranges::none_of(reindex->coordinates, [&](Size at) {
    return at.Substitute(graph::Coordinate(kHeadDim, heads), run * repeats + within_run).DependsOn(within_run);
  });
}

int64_t CountRepeats(const graph::Graph& graph, const graph::Node& node) {
  if (!node.Is<op::Attention>() || !graph.sizes(node.operands[1])[kHeadDim].is_constant()) return 1;
  const ValueId keys = node.operands[1];
  const int64_t heads = graph.sizes(keys)[kHeadDim].constant();
  for (int64_t repeats = heads; repeats > 1; --repeats) {
    if (heads % repeats == 0 && Repeats(graph, keys, repeats) && Repeats(graph, node.operands[2], repeats))
      return repeats;
  }
  return 1;
}

}  // namespace

absl::StatusOr<graph::Graph> ShareHeads(graph::Graph graph) {
  if (std::ranges::all_of(graph.nodes(), [&](const graph::Node& node) { return CountRepeats(graph, node) == 1; })) {
    return graph;
  }
  graph::Builder b;
  return Rewrite(graph, b, [&](const graph::Node& node, graph::ValueSpan operands) -> std::optional<graph::ValueIds> {
    const int64_t repeats = CountRepeats(graph, node);
    if (repeats == 1) return std::nullopt;
    graph::ValueIds shared(operands.begin(), operands.end());
    for (int k : {1, 2})
      shared[k] = b.Slice(shared[k], kHeadDim, 0, FloorDiv(b.sizes(shared[k])[kHeadDim], repeats), repeats);
    return b.Clone(graph, node, shared);
  });
}

}  // namespace dynamo::codegen
