// Rewrites the attention and the convolutions that no library is given.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "graph/builder.h"

namespace dynamo::codegen::cuda {

// Whether cuDNN is to do this attention, whose operands are those of `b`.
using AttentionTest = absl::FunctionRef<bool(graph::Builder& b, const graph::Node& node, graph::ValueSpan operands)>;

// Attention becomes two products around a softmax. Depthwise convolutions and small products of attention become sums,
// which fuse with their neighbours and need no operand to be copied.
absl::StatusOr<graph::Graph> ExpandProducts(const graph::Graph& graph, AttentionTest keeps);

}  // namespace dynamo::codegen::cuda
