#include "codegen/fusion/grouping.h"

#include <algorithm>

#include "codegen/passes/layout.h"

namespace dynamo::codegen {

using graph::Size;
using graph::Sizes;

std::optional<Sizes> BoundsGuard(graph::SizeSpan index, graph::SizeSpan sizes) {
  Sizes guard;
  for (size_t d = 0; d < index.size(); ++d) {
    if (ProvablyLess(index[d], 0) || ProvablyLessEqual(sizes[d], index[d])) return std::nullopt;
    if (!ProvablyNonNegative(index[d])) guard.push_back(index[d]);
    if (!ProvablyLess(index[d], sizes[d])) guard.push_back(sizes[d] - 1 - index[d]);
  }
  return guard;
}

std::optional<Sizes> InvertUse(const graph::Graph& graph, const Use& use) {
  if (!use.guard.empty() || IterationCount(use.scope) != ElementCount(graph, use.value)) return std::nullopt;
  const Sizes& sizes = graph.sizes(use.value);
  const Sizes row_major = DenseStrides(sizes, RowMajor(static_cast<int>(sizes.size())));
  const std::optional<Sizes> steps = LinearStrides(graph::Dot(use.index, row_major), use.scope);
  if (!steps) return std::nullopt;
  // With as many iterations as elements, the variables are then the digits of an element's position.
  const Sizes extents = Extents(use.scope);
  Size span = 1;
  for (size_t count = 0; count < extents.size(); ++count) {
    // Found by form, since hints cannot order the steps around a symbolic extent whose hint is 1.
    const auto next = std::ranges::find(*steps, span);
    if (next == steps->end()) return std::nullopt;
    span *= extents[next - steps->begin()];
  }

  const Size position = graph::Dot(graph::Coordinates(sizes), row_major);
  Sizes inverse;
  for (size_t i = 0; i < extents.size(); ++i) inverse.push_back(Mod(FloorDiv(position, (*steps)[i]), extents[i]));
  return inverse;
}

graph::ValueId OperandInMemory(const graph::Graph& graph, const graph::Node& node, size_t k) {
  const graph::ValueId operand = node.operands[k];
  const auto* convolution = node.As<graph::op::Convolution>();
  const bool is_dense = node.Is<graph::op::Matmul>() || (convolution != nullptr && convolution->groups == 1);
  return k == 1 && is_dense ? NarrowSource(graph, operand).value_or(operand) : operand;
}

}  // namespace dynamo::codegen
