// The rules that a well-formed graph keeps.

#pragma once

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "graph/graph.h"

namespace dynamo::graph {

// Checks every rule in graph.h, and names the first node that breaks one. Takes time linear in the graph's size.
// Where ranges cannot decide whether an index expression stays in bounds, it is given the benefit of the doubt.
absl::Status Verify(const Graph& graph);

// The same rules for one part that is in `graph`, or is about to be added to it.
absl::Status VerifyNode(const Graph& graph, const Op& op, ValueSpan operands, absl::Span<const TensorType> results);
absl::Status VerifyOutput(const Graph& graph, const Output& output);
absl::Status VerifyWriteBack(const Graph& graph, const WriteBack& write_back);

}  // namespace dynamo::graph
