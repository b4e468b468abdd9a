#include "codegen/passes/split_products.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "codegen/passes/layout.h"
#include "codegen/passes/rewrite.h"

namespace dynamo::codegen {
namespace {

using graph::Size;
using graph::ValueId;

constexpr int64_t kMostRows = 4;
constexpr int64_t kLeastBytesPerPart = 256 << 10;
constexpr int64_t kLeastDepthPerPart = 64;

// 1 to leave the node alone.
int64_t ChooseParts(const graph::Graph& graph, const graph::Node& node, PreferredLayouts& layouts, int threads) {
  if (!node.Is<graph::op::Matmul>() || graph.type(node.result()).rank() != 2) return 1;
  const ValueId right = node.operands[1];
  const Size depth = graph.sizes(right)[0];
  if (HintOf(graph.sizes(node.result())[0]) > kMostRows || !depth.is_constant() || layouts.Order(right).back() != 1)
    return 1;
  const int64_t bytes = TypicalElements(graph, right) * ByteSize(graph.dtype(right));
  int64_t parts = std::min({int64_t{threads}, bytes / kLeastBytesPerPart, depth.constant() / kLeastDepthPerPart});
  while (parts > 1 && depth.constant() % parts != 0) --parts;
  return 4 * parts > 3 * int64_t{threads} ? parts : 1;
}

ValueId MultiplyInParts(graph::Builder& b, ValueId left, ValueId right, int64_t parts) {
  const Size rows = b.sizes(left)[0];
  const Size columns = b.sizes(right)[1];
  const Size length = FloorDiv(b.sizes(right)[0], parts);
  const ValueId lefts = b.Transpose(b.Reshape(left, {rows, parts, length}), 0, 1);
  const ValueId rights = b.Reshape(NarrowSource(b.graph(), right).value_or(right), {parts, length, columns});
  return b.Reduce(graph::ReduceKind::kSum, b.Matmul(lefts, b.Cast(rights, b.dtype(right))), {0});
}

}  // namespace

absl::StatusOr<graph::Graph> SplitProducts(graph::Graph graph, int threads) {
  PreferredLayouts layouts(graph);
  const auto choose = [&](const graph::Node& node) { return ChooseParts(graph, node, layouts, threads); };
  if (std::ranges::none_of(graph.nodes(), [&](const graph::Node& node) { return choose(node) > 1; })) return graph;
  graph::Builder b;
  return Rewrite(graph, b, [&](const graph::Node& node, graph::ValueSpan operands) -> std::optional<graph::ValueIds> {
    const int64_t parts = choose(node);
    if (parts <= 1) return std::nullopt;
    return graph::ValueIds{MultiplyInParts(b, operands[0], operands[1], parts)};
  });
}

}  // namespace dynamo::codegen
