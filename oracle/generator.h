// Random graphs over every primitive.

#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace dynamo::oracle {

// Grows a graph by `steps` moves. Each applies a primitive, or an idiom such as a softmax or a pooling window, to a
// recent value. Values have up to about `elements` elements. The same arguments give the same graph. An error is a bug
// in the generator or the builder.
absl::StatusOr<graph::Graph> RandomGraph(std::uint64_t seed, int steps, std::int64_t elements = 1000);

}  // namespace dynamo::oracle
