// Decides which of a graph's values exist in memory, and how they lie there, and fuses all else into loop nests.
#pragma once

#include "absl/status/statusor.h"
#include "codegen/fusion/schedule.h"
#include "codegen/fusion/target.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// Takes a legalised graph. Inputs are written only after the last step that can fail. Unimplemented if a value of a
// type that kernels cannot hold would have to be copied.
absl::StatusOr<Schedule> Fuse(const graph::Graph& graph, const FusionTarget& target);

}  // namespace dynamo::codegen
