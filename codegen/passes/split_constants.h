// Takes the work that depends only on constant inputs out of a graph.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace dynamo::codegen {

struct SplitGraph {
  // It has no symbols and no calls, and reads only the constant inputs, which keep their numbers.
  graph::Graph constants;
  // Its inputs are those of the whole, and then the outputs of `constants`.
  graph::Graph rest;
};

// `is_constant` has an entry for each input. Views and widening casts stay in `rest`, and so does what mostly repeats a
// smaller value.
absl::StatusOr<SplitGraph> SplitConstants(const graph::Graph& graph, const std::vector<bool>& is_constant);

}  // namespace dynamo::codegen
