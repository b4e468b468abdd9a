// Where values live in memory.
//
// Consumers are visited before producers, so they get the first say in a layout: a value is stored straight into the
// output or the slice of a concat that wants it, and in the order that lets a template read its view as strides.
#pragma once

#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "codegen/fusion/grouping.h"
#include "codegen/passes/layout.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// Fills in the buffers and homes of a grouping. It and the graph must outlive this. A `reader` is the number of a group
// that needs the value to be in memory by the time it runs.
class Homes {
 public:
  static constexpr int kAfterEveryGroup = -1;

  // Houses inputs and the results of calls, and asks for each output to be stored in its buffer.
  Homes(const graph::Graph& graph, Grouping& grouping);

  const std::optional<View>& Find(graph::ValueId value) const { return grouping_.homes[value.index]; }
  // The other places, besides its home, that `value` has been asked to be stored in.
  absl::Span<const View> Copies(graph::ValueId value) const { return requests_[value.index].copies; }
  // Whichever of the value's readers runs first.
  int FirstReader(graph::ValueId value) const { return requests_[value.index].first_reader; }
  DimOrder PreferredOrder(graph::ValueId value) { return layouts_.Order(value); }

  View InputView(int input) const { return *Find(graph_.inputs()[input]); }
  View NewTemporary(graph::ValueId like, const graph::Sizes& strides);
  // The home of `value`, which is made in its preferred order if there is none.
  View Ensure(graph::ValueId value);
  // Gives `value` a new home in its preferred order. The caller must fill the old one.
  void Rehouse(graph::ValueId value);
  // Asks for `value` to be stored in `view`, which does not overlap itself.
  void StoreIn(graph::ValueId value, const View& view, int reader);
  // Has `value` be in memory with some strides: in `order` if that is given and costs no copy.
  View AnyStrides(graph::ValueId value, int reader, const std::optional<DimOrder>& order = std::nullopt);
  // Has `value` be in memory with exactly `strides`, if that costs no copy.
  std::optional<View> ExactStrides(graph::ValueId value, const graph::Sizes& strides, int reader);

 private:
  struct Requests {
    absl::InlinedVector<View, 1> copies;
    int first_reader = kAfterEveryGroup;
  };

  View Reserve(graph::ValueId value, const graph::Sizes& strides, int reader);
  // The strides that `value` has, or would have in `order`.
  graph::Sizes StridesOf(graph::ValueId value, graph::DimSpan order) const;
  // The reindex `value` as a view of its source, if it is one with the source in `source_order`, and has `required`
  // strides if those are given.
  std::optional<View> ViewSource(graph::ValueId value, graph::DimSpan source_order, int reader,
                                 const graph::Sizes* required);
  DimOrder OrderBehind(graph::ValueId reindex, graph::DimSpan order) const;
  bool SameStrides(graph::ValueId value, const graph::Sizes& a, const graph::Sizes& b) const;

  const graph::Graph& graph_;
  Grouping& grouping_;
  PreferredLayouts layouts_;
  std::vector<Requests> requests_;
};

}  // namespace dynamo::codegen
