// Divides a graph into groups that each become one launch.
//
// Nodes are visited last to first. When a value's turn comes, all its uses are known, each with the loops around it, so
// the cost of recomputing it is a count and not a guess. It is then either computed at each use; or computed by the
// group that uses it first, which also stores it; or made the root of a new group. Groups run in the order of their
// roots and only ever take in earlier nodes, so they cannot form a cycle.
#pragma once

#include "absl/status/statusor.h"
#include "codegen/fusion/grouping.h"
#include "codegen/fusion/target.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// See Fuse() for the arguments and errors. Each write-back goes through a temporary, and is copied into its input by
// one of the last groups.
absl::StatusOr<Grouping> GroupValues(const graph::Graph& graph, const FusionTarget& target);

}  // namespace dynamo::codegen
