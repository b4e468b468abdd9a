// Decides which of a graph's values exist in memory, and how they lie there, and fuses all else into loop nests.
#pragma once

#include "absl/status/statusor.h"
#include "codegen/fusion/schedule.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// Takes a legalised graph, and leaves every large nest divisible among `threads`. Inputs are written only after the
// last check and the last call. Unimplemented if a value of a type that kernels cannot hold would have to be copied.
absl::StatusOr<Schedule> Fuse(const graph::Graph& graph, int threads);

}  // namespace dynamo::codegen
