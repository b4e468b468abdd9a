#include "codegen/passes/legalize.h"

#include <algorithm>
#include <optional>

#include "codegen/passes/layout.h"
#include "codegen/passes/rewrite.h"
#include "graph/builder.h"

namespace dynamo::codegen {
namespace {

using graph::Builder;
using graph::ReduceKind;
using graph::Scalar;
using graph::ScalarOp;
using graph::Size;
using graph::Sizes;
using graph::ValueId;
using graph::ValueIds;
using graph::ValueSpan;
namespace op = graph::op;

constexpr int kMaxTemplateSpatialRank = 3;

bool IsEmpty(const Builder& b, ValueId value) { return ElementCount(b.graph(), value) == 0; }

// The result, which is not empty, of a node that has an empty operand.
ValueId WithoutEmptyOperands(Builder& b, const graph::Node& node, ValueSpan operands, const graph::TensorType& type) {
  if (const auto* pad = node.As<op::Pad>()) return b.Constant(pad->value, type.sizes);
  if (const auto* reduce = node.As<op::Reduce>()) {
    return b.Constant(Identity(Combiner(reduce->kind), type.dtype), type.sizes);
  }
  if (const auto* concat = node.As<op::Concat>()) {
    ValueIds pieces;
    std::ranges::copy_if(operands, std::back_inserter(pieces), [&](ValueId piece) { return !IsEmpty(b, piece); });
    return b.Concat(pieces, concat->dim);
  }
  if (node.Is<op::Scatter>()) return operands[0];
  const Scalar zero = Scalar::FromInt(0, type.dtype);
  if (const auto* attention = node.As<op::Attention>(); attention && !IsEmpty(b, operands[2])) {
    // Queries and keys have no features, so they score as a single feature of zero does.
    const auto one_feature = [&](ValueId value) {
      Sizes sizes = b.sizes(value);
      sizes.back() = 1;
      return b.Constant(zero, sizes);
    };
    const std::optional<ValueId> mask = operands.size() > 3 ? std::optional(operands[3]) : std::nullopt;
    return b.Attention(one_feature(operands[0]), one_feature(operands[1]), operands[2], mask, *attention);
  }
  return b.Constant(zero, type.sizes);  // A sum of no products, or a gather whose check fails.
}

// Finds the extreme, then the least position that holds it. Both are plain reductions, which fuse, vectorise and split
// across threads like any other.
ValueId PositionOfExtreme(Builder& b, const op::Reduce& reduce, ValueId source) {
  const Sizes sizes = b.sizes(source);
  const ReduceKind kind = reduce.kind == ReduceKind::kArgMin ? ReduceKind::kMin : ReduceKind::kMax;
  const ValueId extreme = b.Expand(b.Reduce(kind, source, reduce.dims, /*keep_dims=*/true), sizes);
  ValueId holds_it = b.Binary(ScalarOp::kEq, source, extreme);
  if (graph::IsFloat(b.dtype(source))) {
    holds_it = b.Binary(ScalarOp::kOr, holds_it, b.Binary(ScalarOp::kNe, source, source));
  }
  Size position = 0;
  Size count = 1;
  for (int dim : reduce.dims) {
    position = position * sizes[dim] + graph::Coordinate(dim, sizes[dim]);
    count *= sizes[dim];
  }
  const ValueId last = b.Iota(count - 1, sizes);
  return b.Reduce(ReduceKind::kMin, b.Select(holds_it, b.Iota(position, sizes), last), reduce.dims);
}

std::optional<ValueId> LegalForm(Builder& b, const graph::Node& node, ValueSpan operands,
                                 const graph::TensorType& type) {
  if (type.elements() == 0) return b.Constant(Scalar::FromInt(0, type.dtype), type.sizes);
  if (std::ranges::any_of(operands, [&](ValueId operand) { return IsEmpty(b, operand); })) {
    return WithoutEmptyOperands(b, node, operands, type);
  }
  if (const auto* reduce = node.As<op::Reduce>()) {
    const bool gives_position = reduce->kind == ReduceKind::kArgMin || reduce->kind == ReduceKind::kArgMax;
    if (b.type(operands[0]).elements() != type.elements()) {
      return gives_position ? std::optional(PositionOfExtreme(b, *reduce, operands[0])) : std::nullopt;
    }
    if (gives_position) return b.Constant(Scalar(), type.sizes);
    const ValueId only = b.Reshape(operands[0], type.sizes);
    // A sum starts from +0, which turns a lone -0 into +0.
    return reduce->kind == ReduceKind::kSum ? b.Add(only, b.ConstantLike(only, 0)) : only;
  }
  if (const auto* convolution = node.As<op::Convolution>(); convolution && type.rank() - 2 > kMaxTemplateSpatialRank) {
    return ConvolutionAsReduction(b, *convolution, operands[0], operands[1], type);
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<graph::Graph> Legalize(const graph::Graph& graph) {
  Builder b;
  return Rewrite(graph, b, [&](const graph::Node& node, ValueSpan operands) -> std::optional<ValueIds> {
    if (node.Is<op::Input>() || node.Is<op::Call>()) return std::nullopt;
    if (node.Is<op::Check>()) return IsEmpty(b, operands[0]) ? std::optional(ValueIds()) : std::nullopt;
    const std::optional<ValueId> result = LegalForm(b, node, operands, graph.type(node.result()));
    return result ? std::optional(ValueIds{*result}) : std::nullopt;
  });
}

// Sums products over a space of [batch, output, position..., channel of the group, window...].
ValueId ConvolutionAsReduction(Builder& b, const op::Convolution& convolution, ValueId input, ValueId weight,
                               const graph::TensorType& type) {
  const int rank = type.rank();
  const Sizes weight_sizes = b.sizes(weight);
  Sizes space = type.sizes;
  space.insert(space.end(), weight_sizes.begin() + 1, weight_sizes.end());
  const Sizes at = graph::Coordinates(space);

  const Size group = FloorDiv(at[1], FloorDiv(weight_sizes[0], convolution.groups));
  Sizes input_at = {at[0], group * weight_sizes[1] + at[rank]};
  Sizes weight_at = {at[1], at[rank]};
  Sizes padding = {0, 0};
  graph::Dims summed = {rank};
  for (int s = 0; s < rank - 2; ++s) {
    const Size tap = at[rank + 1 + s];
    input_at.push_back(at[2 + s] * convolution.stride[s] + tap * convolution.dilation[s]);
    weight_at.push_back(tap);
    padding.push_back(convolution.padding[s]);
    summed.push_back(rank + 1 + s);
  }
  const ValueId windows = b.Reindex(b.Pad(input, padding, padding, Scalar()), space, input_at);
  return b.Reduce(ReduceKind::kSum, b.Mul(windows, b.Reindex(weight, space, weight_at)), summed);
}

ScalarOp Combiner(ReduceKind kind) {
  switch (kind) {
    case ReduceKind::kSum:
      return ScalarOp::kAdd;
    case ReduceKind::kProd:
      return ScalarOp::kMul;
    case ReduceKind::kAny:
      return ScalarOp::kOr;
    case ReduceKind::kAll:
      return ScalarOp::kAnd;
    case ReduceKind::kMin:
      return ScalarOp::kMin;
    default:
      return ScalarOp::kMax;
  }
}

Scalar Identity(ScalarOp combiner, graph::DType dtype) {
  if (combiner == ScalarOp::kMin) return Scalar::Highest(dtype);
  if (combiner == ScalarOp::kMax) return Scalar::Lowest(dtype);
  return Scalar::FromInt(combiner == ScalarOp::kMul || combiner == ScalarOp::kAnd ? 1 : 0, dtype);
}

}  // namespace dynamo::codegen
