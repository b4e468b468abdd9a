// A run whose check fails is repeated eagerly, so it must have changed nothing outside by then.
#pragma once

#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// If the graph writes outside, moves its checks and all that they need ahead of the other nodes. That puts them before
// the calls that write, and lets more write-backs happen in place. Calls with effects keep their order. Unimplemented
// if a check needs a call that writes outside.
absl::StatusOr<graph::Graph> HoistChecks(graph::Graph graph);

}  // namespace dynamo::codegen
