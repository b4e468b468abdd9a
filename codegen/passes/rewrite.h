// The frame that graph-to-graph passes share.
#pragma once

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "graph/builder.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// Builds the replacement for `node` from its rebuilt `operands` and returns its results, or returns nothing to keep it.
using RewriteRule =
    absl::FunctionRef<std::optional<graph::ValueIds>(const graph::Node& node, graph::ValueSpan operands)>;

// Rebuilds `graph` in the empty `builder`, which folds it and drops dead nodes. Nodes are visited in `order`, or in
// their own order if that is empty.
absl::StatusOr<graph::Graph> Rewrite(const graph::Graph& graph, graph::Builder& builder, RewriteRule rule,
                                     absl::Span<const graph::NodeId> order = {});

// By value: how often it is an operand, an output or written back.
std::vector<int> CountUses(const graph::Graph& graph);

}  // namespace dynamo::codegen
