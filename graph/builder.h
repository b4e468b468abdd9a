// Builds graphs: infers result types, folds trivial cases and shares common subexpressions.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"

namespace dynamo::graph {

// See graph.h for what each primitive means.
//
//   Builder b;
//   ValueId x = b.Input({DType::kF32, {4, 8}});
//   b.Output(b.Reduce(ReduceKind::kSum, b.Mul(x, x), {1}));
//   absl::StatusOr<Graph> graph = std::move(b).Finish();
//
// Folding never changes a value, NaNs and signed zeros included. After it, every empty value other than an input or a
// call's result is a Constant, and no Reindex reads a Constant. Nor does one read a Reindex or an Iota, unless their
// composition would be very large.
//
// Misuse does not abort. The first error is kept, the method returns some valid placeholder, and Finish() reports it.
// Dimension numbers are never negative. Not thread-safe.
class Builder {
 public:
  // What has been built so far. References into it last until the next node is added.
  const Graph& graph() const { return graph_; }
  // These return copies, which are safe to pass back in.
  TensorType type(ValueId value) const;
  Sizes sizes(ValueId value) const { return type(value).sizes; }
  DType dtype(ValueId value) const;
  int rank(ValueId value) const;
  // The value of every element, if `value` is a Constant.
  std::optional<Scalar> AsConstant(ValueId value) const;

  const absl::Status& status() const { return status_; }
  // The graph without its dead nodes, which renumbers ids; or the first error.
  absl::StatusOr<Graph> Finish() &&;

  // The border. Inputs and outputs are numbered in the order of these calls. Strides default to row-major.
  ValueId Input(const TensorType& type, SizeSpan strides);
  ValueId Input(const TensorType& type) { return Input(type, ContiguousStrides(type.sizes)); }
  void Output(ValueId value, SizeSpan strides);
  void Output(ValueId value) { Output(value, ContiguousStrides(sizes(value))); }
  void WriteBack(int input, ValueId value, Size offset, SizeSpan strides);

  ValueId Constant(Scalar value, SizeSpan sizes);
  // `value` converted to the dtype of `like`, with its sizes.
  ValueId ConstantLike(ValueId like, double value);
  // `expression` is in Coordinates(sizes).
  ValueId Iota(Size expression, SizeSpan sizes);
  // 0, 1, ..., count - 1.
  ValueId Arange(Size count) { return Iota(Coordinate(0, count), {count}); }

  // Any scalar op but kCast.
  ValueId Pointwise(ScalarOp op, ValueSpan operands);
  ValueId Unary(ScalarOp op, ValueId a) { return Pointwise(op, {a}); }
  ValueId Binary(ScalarOp op, ValueId a, ValueId b) { return Pointwise(op, {a, b}); }
  ValueId Add(ValueId a, ValueId b) { return Binary(ScalarOp::kAdd, a, b); }
  ValueId Sub(ValueId a, ValueId b) { return Binary(ScalarOp::kSub, a, b); }
  ValueId Mul(ValueId a, ValueId b) { return Binary(ScalarOp::kMul, a, b); }
  ValueId Div(ValueId a, ValueId b) { return Binary(ScalarOp::kDiv, a, b); }
  ValueId Select(ValueId condition, ValueId a, ValueId b) { return Pointwise(ScalarOp::kSelect, {condition, a, b}); }
  ValueId Cast(ValueId value, DType dtype);

  // `coordinates` has one expression per source dimension, in Coordinates(sizes). The views below are all this.
  ValueId Reindex(ValueId source, SizeSpan sizes, SizeSpan coordinates);
  ValueId Reshape(ValueId source, SizeSpan sizes);
  // Result dimension d is source dimension order[d].
  ValueId Permute(ValueId source, DimSpan order);
  ValueId Transpose(ValueId source, int dim0, int dim1);
  // Broadcasts as NumPy does: adds leading dimensions and stretches those of size 1.
  ValueId Expand(ValueId source, SizeSpan sizes);
  // Elements start, start + step, ... along `dim`, `length` of them. The step may be negative.
  ValueId Slice(ValueId source, int dim, Size start, Size length, Size step = 1);
  // Element `position` along `dim`, which is dropped.
  ValueId At(ValueId source, int dim, Size position);
  ValueId Unsqueeze(ValueId source, int dim);
  ValueId Flip(ValueId source, DimSpan dims);

  // Negative amounts crop. `value` is converted to the source's dtype.
  ValueId Pad(ValueId source, SizeSpan low, SizeSpan high, Scalar value);
  ValueId Concat(ValueSpan pieces, int dim);

  // Takes one or more indices, whose sizes the result has. `coordinates` has one entry per source dimension, and those
  // of indexed dimensions are ignored. Reading an empty source gives zeros; a check on the indices must fail then.
  ValueId Gather(ValueId source, SizeSpan coordinates, DimSpan indexed_dims, ValueSpan indices);
  ValueId Scatter(ValueId base, ValueId updates, SizeSpan coordinates, DimSpan indexed_dims = {},
                  ValueSpan indices = {}, bool accumulate = false);

  // `dims` may come in any order. None means that nothing is reduced.
  ValueId Reduce(ReduceKind kind, ValueId source, DimSpan dims, bool keep_dims = false);
  ValueId Scan(ReduceKind kind, ValueId source, int dim);
  void Check(ValueId condition);

  ValueId Matmul(ValueId a, ValueId b);
  ValueId Convolution(ValueId input, ValueId weight, op::Convolution attributes);
  ValueId Attention(ValueId q, ValueId k, ValueId v, std::optional<ValueId> mask, op::Attention attributes);
  // Calls are never shared.
  ValueIds Call(op::Call call, ValueSpan operands, absl::Span<const TensorType> results);

  // Adds a node like `node` of another graph, `from`, that reads `operands` instead. For passes that rebuild a graph.
  ValueIds Clone(const Graph& from, const Node& node, ValueSpan operands);

 private:
  // Checks, folds, shares and appends a node with one result. Only what InferType() cannot derive is read from
  // `declared`.
  ValueId Emit(Op op, ValueSpan operands, const TensorType& declared = {});
  // Appends the node unless an equal one exists.
  NodeId Share(Op op, ValueSpan operands, absl::Span<const TensorType> results);
  // Each records an error and returns false unless the condition holds.
  bool Require(bool condition, std::string_view message);
  bool Require(const absl::Status& status);
  bool RequireDim(ValueId value, int dim);
  ValueId Placeholder(const TensorType& type);

  Graph graph_;
  absl::Status status_;
  absl::flat_hash_map<std::size_t, absl::InlinedVector<NodeId, 1>> nodes_by_hash_;
};

}  // namespace dynamo::graph
