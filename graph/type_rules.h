// What each primitive demands of its operands and attributes, and the type it gives. Shared by Builder and Verify().

#pragma once

#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace dynamo::graph {

// The result type of any primitive but Check and Call. `declared` supplies what the operands leave open: the dtype of
// an Input or a cast, and the sizes of an Input, Constant, Iota or Reindex.
absl::StatusOr<TensorType> InferType(const Graph& graph, const Op& op, ValueSpan operands, const TensorType& declared);

bool IsDefined(const Graph& graph, ValueId value);

// Whether these can be the sizes of a tensor: none is negative or depends on a coordinate, and offsets cannot overflow.
bool AreValidSizes(SizeSpan sizes);
// Likewise for the strides of a tensor with valid `sizes`.
bool AreValidStrides(SizeSpan sizes, SizeSpan strides);

// Whether Product(sizes) can be multiplied out quickly. Constants always can.
bool HasSmallProduct(SizeSpan sizes);

}  // namespace dynamo::graph
