// Judges a rewrite of a graph with the reference interpreter.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "graph/graph.h"

namespace dynamo::graph {

// Fails unless `after` verifies, and on random inputs does something that a correct run of `before` may do.
absl::Status CheckRewrite(const Graph& before, const Graph& after, std::uint64_t data_seed);

}  // namespace dynamo::graph
