// Chooses the blocking of products by timing them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "codegen/assemble.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// The choices for Assemble(). The whole schedule of `graph` runs on zeros with each candidate, so that a product finds
// the caches as it will in earnest. The workshop's cache remembers the winners. What cannot be timed keeps choice 0.
std::vector<int> Autotune(const graph::Graph& graph, const Schedule& schedule, const Workshop& workshop,
                          std::span<const int64_t> hints);

}  // namespace dynamo::codegen
