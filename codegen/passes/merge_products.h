#pragma once

#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// Turns a sum of shallow products into deeper ones, of their joined operands. The gradient of a weight that a loop uses
// at each step is such a sum, and adding each step's product to it would take longer than the multiplying.
absl::StatusOr<graph::Graph> MergeProducts(graph::Graph graph);

}  // namespace dynamo::codegen
