// The later stages know every size, stride and offset as a number. This is the gate that lets them assume so.
#pragma once

#include "absl/status/status.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// Unimplemented unless the only symbols in `graph` are coordinates, and every tensor is small enough that its offsets
// in bytes cannot overflow.
absl::Status RequireStaticSizes(const graph::Graph& graph);

}  // namespace dynamo::codegen
