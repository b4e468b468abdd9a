// Rewrites the cases that neither loops nor templates handle in terms of those that they do.
#pragma once

#include "absl/status/statusor.h"
#include "graph/builder.h"
#include "graph/graph.h"
#include "graph/scalar.h"

namespace dynamo::codegen {

// Takes a valid graph with usable sizes. The result keeps the promises of graph::Builder, and in it:
// - only calls read empty values;
// - no reduction gives a position, and none is over a single element;
// - no convolution has more than three spatial dimensions.
absl::StatusOr<graph::Graph> Legalize(const graph::Graph& graph);

// A convolution whose result has `type`, as a sum of products.
graph::ValueId ConvolutionAsReduction(graph::Builder& b, const graph::op::Convolution& convolution,
                                      graph::ValueId input, graph::ValueId weight, const graph::TensorType& type);

// The operation that a reduction or scan folds with. Not for those that give positions.
graph::ScalarOp Combiner(graph::ReduceKind kind);
// The value that `combiner` leaves others unchanged with.
graph::Scalar Identity(graph::ScalarOp combiner, graph::DType dtype);

}  // namespace dynamo::codegen
