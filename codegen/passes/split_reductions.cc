#include "codegen/passes/split_reductions.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "codegen/passes/layout.h"
#include "codegen/passes/legalize.h"
#include "codegen/passes/rewrite.h"

namespace dynamo::codegen {
namespace {

using graph::Size;
using graph::Sizes;
using graph::ValueId;
namespace op = graph::op;

constexpr int64_t kMinElementsPerChunk = 1 << 15;
constexpr int64_t kMaxChunks = 64;
constexpr int64_t kMinChunks = 4;
// Results that lie side by side in the source share vectors and cache lines, so it takes more of them to share out.
constexpr int64_t kEnoughRows = 8;
constexpr int64_t kEnoughColumns = 128;

struct Split {
  int dim = 0;
  int64_t chunks = 0;
};

std::optional<Split> ChooseSplit(const graph::Graph& graph, const graph::Node& node, PreferredLayouts& layouts,
                                 absl::FunctionRef<int64_t(const ReductionShape&)> most_chunks) {
  const auto* reduce = node.As<op::Reduce>();
  if (reduce == nullptr) return std::nullopt;
  const int64_t elements = TypicalElements(graph, node.operands[0]);
  const int64_t results = TypicalElements(graph, node.result());
  if (elements == results) return std::nullopt;

  const Ints sizes = Hints(graph.sizes(node.operands[0]));
  DimOrder order = layouts.Order(node.operands[0]);
  order.erase(std::remove_if(order.begin(), order.end(), [&](int dim) { return sizes[dim] == 1; }), order.end());
  const auto is_reduced = [&](int dim) { return std::ranges::binary_search(reduce->dims, dim); };
  int64_t rows = 1;
  for (auto dim = order.begin(); !is_reduced(*dim); ++dim) rows *= sizes[*dim];
  const int64_t worth = most_chunks({elements, results, rows, is_reduced(order.back())});
  if (worth < kMinChunks) return std::nullopt;

  const auto dim = std::ranges::find_if(order, [&](int d) { return is_reduced(d) && sizes[d] >= 2 * kMinChunks; });
  if (dim == order.end()) return std::nullopt;
  const int64_t most = std::min(worth, sizes[*dim] / 2);
  for (int64_t chunks = most - most % 2; chunks >= kMinChunks; chunks -= 2) {
    if (Mod(graph.sizes(node.operands[0])[*dim], chunks) == 0) return Split{*dim, chunks};  // Needs no padding.
  }
  return Split{*dim, most};
}

ValueId ReduceInChunks(graph::Builder& b, const op::Reduce& reduce, ValueId source, Split split) {
  Sizes sizes = b.sizes(source);
  const Size length = CeilDiv(sizes[split.dim], split.chunks);
  const Sizes none(sizes.size(), 0);
  Sizes padding = none;
  padding[split.dim] = Mod(-sizes[split.dim], split.chunks);
  const ValueId padded = b.Pad(source, none, padding, Identity(Combiner(reduce.kind), b.dtype(source)));

  sizes[split.dim] = length;
  sizes.insert(sizes.begin() + split.dim, split.chunks);
  Sizes at = graph::Coordinates(sizes);
  at[split.dim + 1] += at[split.dim] * length;
  at.erase(at.begin() + split.dim);
  graph::Dims within_chunk;
  int chunk_dim = split.dim;
  for (int dim : reduce.dims) {
    within_chunk.push_back(dim < split.dim ? dim : dim + 1);
    chunk_dim -= dim < split.dim ? 1 : 0;
  }
  return b.Reduce(reduce.kind, b.Reduce(reduce.kind, b.Reindex(padded, sizes, at), within_chunk), {chunk_dim});
}

}  // namespace

int64_t ChunksForCpu(const ReductionShape& shape) {
  const bool is_shared =
      shape.results >= kEnoughColumns || (shape.is_innermost ? shape.results : shape.rows) >= kEnoughRows;
  return is_shared ? 1 : std::min(kMaxChunks, shape.elements / kMinElementsPerChunk);
}

absl::StatusOr<graph::Graph> SplitReductions(graph::Graph graph,
                                             absl::FunctionRef<int64_t(const ReductionShape&)> most_chunks) {
  PreferredLayouts layouts(graph);
  const auto choose = [&](const graph::Node& node) { return ChooseSplit(graph, node, layouts, most_chunks); };
  if (std::ranges::none_of(graph.nodes(), [&](const graph::Node& node) { return choose(node).has_value(); })) {
    return graph;
  }
  graph::Builder b;
  return Rewrite(graph, b, [&](const graph::Node& node, graph::ValueSpan operands) -> std::optional<graph::ValueIds> {
    const std::optional<Split> split = choose(node);
    if (!split) return std::nullopt;
    return graph::ValueIds{ReduceInChunks(b, *node.As<op::Reduce>(), operands[0], *split)};
  });
}

}  // namespace dynamo::codegen
