#include "codegen/testing/layers.h"

#include <stdexcept>
#include <utility>

namespace dynamo::codegen::testing {

using graph::ReduceKind;
using graph::ScalarOp;
using graph::Size;
using graph::Sizes;
using graph::ValueId;

ValueId Layers::Mean(ValueId x, int dim) {
  const ValueId sum = Reduce(ReduceKind::kSum, x, {dim}, /*keep_dims=*/true);
  return Div(sum, ConstantLike(sum, static_cast<double>(sizes(x)[dim].constant())));
}

ValueId Layers::Softmax(ValueId x, int dim) {
  const ValueId exps = Exp(With(ScalarOp::kSub, x, Reduce(ReduceKind::kMax, x, {dim}, /*keep_dims=*/true)));
  return With(ScalarOp::kDiv, exps, Reduce(ReduceKind::kSum, exps, {dim}, /*keep_dims=*/true));
}

ValueId Layers::Standardize(ValueId x, int dim) {
  const ValueId centred = With(ScalarOp::kSub, x, Mean(x, dim));
  return With(ScalarOp::kMul, centred, Unary(ScalarOp::kRsqrt, Plus(Mean(Mul(centred, centred), dim), 1e-5)));
}

ValueId Layers::Linear(ValueId x, Size features) {
  Sizes shape = sizes(x);
  const Size width = shape.back();
  const ValueId rows = Reshape(x, {FloorDiv(graph::Product(shape), width), width});
  const ValueId product = Matmul(rows, Transpose(Floats({features, width}), 0, 1));
  shape.back() = features;
  return Reshape(With(ScalarOp::kAdd, product, Floats({features})), shape);
}

ValueId Layers::Convolution3x3(ValueId x, Size channels) {
  const ValueId weight = Floats({channels, sizes(x)[1], 3, 3});
  const ValueId y = Convolution(x, weight, {.stride = {1, 1}, .padding = {1, 1}, .dilation = {1, 1}});
  return With(ScalarOp::kAdd, y, Floats({channels, 1, 1}));
}

ValueId Layers::MaxPool(ValueId x) {
  const Sizes in = sizes(x);
  const Sizes space = {in[0], in[1], CeilDiv(in[2], 2), CeilDiv(in[3], 2), 3, 3};
  const Sizes at = graph::Coordinates(space);
  const ValueId padded = Pad(x, {0, 0, 1, 1}, {0, 0, 1, 1}, graph::Scalar::Lowest(graph::DType::kF32));
  return Reduce(ReduceKind::kMax, Reindex(padded, space, {at[0], at[1], at[2] * 2 + at[4], at[3] * 2 + at[5]}), {4, 5});
}

ValueId Layers::Lookup(ValueId table, ValueId positions) {
  Check(Binary(ScalarOp::kGe, positions, ConstantLike(positions, 0)));
  Check(Binary(ScalarOp::kLt, positions, ConstantLike(positions, static_cast<double>(sizes(table)[0].constant()))));
  const Sizes shape = {sizes(positions)[0], sizes(table)[1]};
  return Gather(table, {0, graph::Coordinate(1, shape[1])}, {0}, {Expand(Unsqueeze(positions, 1), shape)});
}

ValueId Layers::Opaque(int64_t id, ValueId x, bool writes_outside) {
  const Sizes strides = graph::ContiguousStrides(sizes(x));
  return Call({id, {strides}, {strides}, writes_outside, writes_outside}, {x}, {type(x)})[0];
}

graph::Graph Layers::Build() {
  absl::StatusOr<graph::Graph> graph = std::move(*this).Finish();
  if (!graph.ok()) throw std::invalid_argument(graph.status().ToString());
  return *std::move(graph);
}

}  // namespace dynamo::codegen::testing
