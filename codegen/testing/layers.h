// Pieces of neural networks, spelled in primitives, for tests to build graphs from.
#pragma once

#include "graph/builder.h"
#include "graph/graph.h"

namespace dynamo::codegen::testing {

// A builder of f32 graphs whose binary ops broadcast their second operand.
class Layers : public graph::Builder {
 public:
  using ValueId = graph::ValueId;

  ValueId Floats(const graph::Sizes& sizes) { return Input({graph::DType::kF32, sizes}); }
  ValueId With(graph::ScalarOp op, ValueId a, ValueId b) { return Binary(op, a, Expand(b, sizes(a))); }
  ValueId Plus(ValueId a, double number) { return Add(a, ConstantLike(a, number)); }
  ValueId Exp(ValueId x) { return Unary(graph::ScalarOp::kExp, x); }
  ValueId Relu(ValueId x) { return Binary(graph::ScalarOp::kMax, x, ConstantLike(x, 0)); }
  ValueId Sum(ValueId x, graph::DimSpan dims) { return Reduce(graph::ReduceKind::kSum, x, dims); }

  // Keeps `dim`, with size 1.
  ValueId Mean(ValueId x, int dim);
  ValueId Softmax(ValueId x, int dim);
  // (x - mean) / deviation.
  ValueId Standardize(ValueId x, int dim);
  // These add inputs for their weights and biases.
  ValueId Linear(ValueId x, graph::Size features);
  ValueId Convolution3x3(ValueId x, graph::Size channels);
  // Windows of 3 by 3, 2 apart, over the last two of four dimensions.
  ValueId MaxPool(ValueId x);
  // The rows of a matrix at `positions`, which are checked to be in range.
  ValueId Lookup(ValueId table, ValueId positions);
  // A call of one contiguous operand, with a result like it.
  ValueId Opaque(int64_t id, ValueId x, bool writes_outside = false);

  // Throws if the graph is not valid.
  graph::Graph Build();
};

}  // namespace dynamo::codegen::testing
