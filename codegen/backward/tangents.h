#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// Fits a backward graph, whose last inputs are the tangents, to those that have arrived. Each has the given strides, or
// is absent. An absent one stays an input that is never read, and nothing is computed from it, so it cannot turn an
// infinity into a NaN as a zero would. Only the `wanted` outputs remain.
absl::StatusOr<graph::Graph> FitToTangents(const graph::Graph& backward,
                                           std::span<const std::optional<graph::Sizes>> strides,
                                           const std::vector<bool>& wanted);

}  // namespace dynamo::codegen
