// The conditions on sizes that all later stages rely on.
#pragma once

#include "absl/status/status.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// Refuses a graph with a tensor that no memory holds, that is empty for the hints of its symbolic sizes, or that has a
// symbolic size with no room to vary. Otherwise the current graph::SizeContext learns that no symbolic size is 0.
// Throws graph::NotConstant if a size has no hint.
absl::Status RequireUsableSizes(const graph::Graph& graph);

}  // namespace dynamo::codegen
