// Passes a group's need for an element on to the operands that it is computed from, by index arithmetic.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "codegen/fusion/grouping.h"
#include "codegen/fusion/homes.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// Fills in the uses of a grouping. All three arguments must outlive this.
class UseGraph {
 public:
  UseGraph(const graph::Graph& graph, Grouping& grouping, Homes& homes)
      : graph_(graph), grouping_(grouping), homes_(homes), by_value_(graph.num_values()) {}

  const UseIds& UsesOf(graph::ValueId value) const { return by_value_[value.index]; }
  // The use of `value[index]` within `scope`, which is made if the group has no equal one.
  UseId Demand(int group, graph::ValueId value, graph::Sizes index, graph::Sizes guard, graph::Sizes scope);
  // Has the use's group compute it, and so demand its operands. Not for templates, scatters, scans, inputs or calls.
  void Compute(UseId id);

 private:
  void ComputeReduction(Use& use, const graph::op::Reduce& reduce, graph::ValueId source);
  // Demands `piece[index]` wherever that is in bounds.
  void AddBranch(Use& use, graph::ValueId piece, graph::Sizes index);

  const graph::Graph& graph_;
  Grouping& grouping_;
  Homes& homes_;
  std::vector<UseIds> by_value_;
  absl::flat_hash_map<size_t, UseIds> by_hash_;
};

}  // namespace dynamo::codegen
