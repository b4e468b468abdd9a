// The text form of a graph. README.md describes the syntax.

#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace dynamo::graph {

// One line per node, write-back and output. The text is the same in every process, and Parse() reads it back.
std::string ToString(const Graph& graph);

// Such as "f32[4, 8]".
std::string ToString(const TensorType& type);

// Reads a graph exactly as written, with no folding, and verifies it. Bad text gives an InvalidArgument error that
// names the line.
absl::StatusOr<Graph> Parse(std::string_view text);

}  // namespace dynamo::graph
