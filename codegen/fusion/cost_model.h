// Whether a value is cheaper to compute again wherever it is used, or to store once and load.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace dynamo::codegen {

// Costs count simple instructions for each element. The graph must outlive this.
class CostModel {
 public:
  explicit CostModel(const graph::Graph& graph);

  // Whether to compute `value` `evaluations` times in all, rather than give it a kernel and a buffer.
  bool PrefersRecomputing(graph::ValueId value, double evaluations) const;
  // Whether computing an element costs hardly more than loading it would.
  bool IsTrivial(graph::ValueId value) const;
  // Whether `value` follows element by element from a template's result, so that its kernel may cost no launch and no
  // pass over memory: it can be the template's epilogue.
  bool FollowsTemplate(graph::ValueId value) const { return follows_template_[value.index]; }
  // What computing one use of `value` adds to a kernel's code, its operands aside.
  int OwnCost(graph::ValueId value) const;

 private:
  int LoadCost(graph::ValueId value) const;
  int TreeCost(graph::ValueId value) const;
  bool InferFollowsTemplate(graph::ValueId value) const;

  const graph::Graph& graph_;
  std::vector<int> tree_costs_;  // Of computing an element from values that must be in memory anyway.
  std::vector<bool> follows_template_;
};

bool IsTemplate(const graph::Node& node);

}  // namespace dynamo::codegen
