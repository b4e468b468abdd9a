// The rewrites that Builder applies to each node as it is added.
//
// Every rule keeps each element exactly, NaNs and the signs of zeros included, and looks only at the node and the
// producers of its operands.

#pragma once

#include <optional>

#include "graph/graph.h"
#include "graph/scalar.h"

namespace dynamo::graph {

// Simplifies a well-formed node whose result has `type`. Returns an existing value if the node equals one. Otherwise
// it may have replaced `op` and `operands` by something cheaper with the same result.
std::optional<ValueId> Fold(const Graph& graph, const TensorType& type, Op& op, ValueIds& operands);

// The value of every element, if a Constant produces `value`.
std::optional<Scalar> ConstantOf(const Graph& graph, ValueId value);

}  // namespace dynamo::graph
