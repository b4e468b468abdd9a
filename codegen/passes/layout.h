// Chooses the order in which each value's dimensions should lie in memory.
//
// The graph gives values no layout. Following the layout of what a value is computed from keeps loads and stores
// contiguous together, and carries the channels-last order of a convolution through the layers after it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "graph/graph.h"
#include "graph/size_context.h"

namespace dynamo::codegen {

using Ints = absl::InlinedVector<int64_t, 5>;
using IntSpan = absl::Span<const int64_t>;

// A permutation of dimensions, from the one with the longest stride to the one with the shortest.
using DimOrder = graph::Dims;

// These pin a symbolic size, which narrows the sizes that the plan accepts.
Ints Constants(graph::SizeSpan sizes);
// These are for choices that affect only speed.
Ints Hints(graph::SizeSpan sizes);
int64_t TypicalElements(const graph::Graph& graph, graph::ValueId value);

graph::Size ElementCount(const graph::Graph& graph, graph::ValueId value);

DimOrder RowMajor(int rank);
DimOrder ChannelsLast(int rank);
DimOrder WithInnermost(DimOrder order, int dim);
// Dimensions whose stride is 0 keep their row-major places.
DimOrder OrderOfStrides(graph::SizeSpan strides);
graph::Sizes DenseStrides(graph::SizeSpan sizes, graph::DimSpan order);
// False if every element provably has an address of its own.
bool MayOverlapItself(graph::SizeSpan sizes, graph::SizeSpan strides);

// The coefficient of each of `variables` in `offset`, if it is linear in all of them. Constants in the list get 0.
std::optional<graph::Sizes> LinearStrides(graph::Size offset, graph::SizeSpan variables);

// The order for the source of a reindex that makes its result lie in `result_order`, as nearly as any does.
DimOrder SourceOrder(const graph::op::Reindex& reindex, graph::SizeSpan result_sizes, graph::DimSpan result_order);

// The preferred order of every value of a graph. The graph may grow, and must outlive this.
class PreferredLayouts {
 public:
  explicit PreferredLayouts(const graph::Graph& graph) : graph_(graph) {}

  DimOrder Order(graph::ValueId value);

 private:
  struct Preference {
    DimOrder order;
    int64_t weight = 0;  // How many elements in memory are behind it. Among operands, the heaviest decides.
  };

  Preference Infer(graph::ValueId value) const;
  Preference Heaviest(graph::ValueSpan operands) const;
  Preference ThroughReindex(const graph::Node& node) const;

  const graph::Graph& graph_;
  std::vector<Preference> preferences_;
};

// The f16 or bf16 value that `value` widens, if it does.
std::optional<graph::ValueId> NarrowSource(const graph::Graph& graph, graph::ValueId value);

}  // namespace dynamo::codegen
