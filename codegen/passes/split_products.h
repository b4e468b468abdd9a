#pragma once

#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// Turns a product of a few rows with a large row-major matrix into the sum of one product for each thread, over a part
// of the depth. Each thread then reads one run of memory, which is faster than a part of every row.
absl::StatusOr<graph::Graph> SplitProducts(graph::Graph graph, int threads);

}  // namespace dynamo::codegen
