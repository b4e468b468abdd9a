// A long reduction with few results has nothing for threads to share.
#pragma once

#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// Turns each such reduction into one over each of several chunks, and a second over those partial results. The chunks
// depend on sizes alone, so a result is the same on any number of threads. Takes a legalised graph.
absl::StatusOr<graph::Graph> SplitReductions(graph::Graph graph);

}  // namespace dynamo::codegen
