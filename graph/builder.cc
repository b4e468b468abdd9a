#include "graph/builder.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "absl/hash/hash.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "graph/attributes.h"
#include "graph/dtype.h"
#include "graph/fold.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"
#include "graph/size_context.h"
#include "graph/text.h"
#include "graph/type_rules.h"
#include "graph/verifier.h"

namespace dynamo::graph {
namespace {

Sizes Copy(SizeSpan sizes) { return {sizes.begin(), sizes.end()}; }

// `coordinates` with 0 in the indexed dimensions.
Sizes WithoutIndexed(SizeSpan coordinates, DimSpan indexed_dims) {
  Sizes result = Copy(coordinates);
  for (int dim : indexed_dims) {
    if (dim >= 0 && dim < std::ssize(result)) result[dim] = 0;
  }
  return result;
}

ValueIds Joined(ValueIds first, ValueSpan rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

}  // namespace

TensorType Builder::type(ValueId value) const { return IsDefined(graph_, value) ? graph_.type(value) : TensorType{}; }

DType Builder::dtype(ValueId value) const { return IsDefined(graph_, value) ? graph_.dtype(value) : DType::kF32; }

int Builder::rank(ValueId value) const { return IsDefined(graph_, value) ? graph_.type(value).rank() : 0; }

std::optional<Scalar> Builder::AsConstant(ValueId value) const {
  return IsDefined(graph_, value) ? ConstantOf(graph_, value) : std::nullopt;
}

absl::StatusOr<Graph> Builder::Finish() && {
  if (!status_.ok()) return status_;
  return RemoveDeadNodes(graph_);
}

ValueId Builder::Input(const TensorType& type, SizeSpan strides) {
  return Emit(op::Input{static_cast<int>(graph_.inputs().size()), Copy(strides)}, {}, type);
}

void Builder::Output(ValueId value, SizeSpan strides) {
  graph::Output output{value, Copy(strides)};
  if (Require(VerifyOutput(graph_, output))) graph_.AddOutput(std::move(output));
}

void Builder::WriteBack(int input, ValueId value, Size offset, SizeSpan strides) {
  graph::WriteBack write_back{input, value, offset, Copy(strides)};
  if (Require(VerifyWriteBack(graph_, write_back)) && graph_.type(value).elements() != 0) {
    graph_.AddWriteBack(std::move(write_back));
  }
}

ValueId Builder::Constant(Scalar value, SizeSpan sizes) {
  return Emit(op::Constant{value}, {}, {value.dtype(), Copy(sizes)});
}

ValueId Builder::ConstantLike(ValueId like, double value) {
  return Constant(Scalar::FromDouble(value, dtype(like)), sizes(like));
}

ValueId Builder::Iota(Size expression, SizeSpan sizes) {
  return Emit(op::Iota{expression}, {}, {DType::kI64, Copy(sizes)});
}

ValueId Builder::Pointwise(ScalarOp op, ValueSpan operands) {
  Require(op != ScalarOp::kCast, "a cast needs a dtype");
  return Emit(op::Pointwise{op}, operands);
}

ValueId Builder::Cast(ValueId value, DType dtype) {
  if (IsDefined(graph_, value) && graph_.dtype(value) == dtype) return value;
  return Emit(op::Pointwise{ScalarOp::kCast}, {value}, {dtype, {}});
}

ValueId Builder::Reindex(ValueId source, SizeSpan sizes, SizeSpan coordinates) {
  return Emit(op::Reindex{Copy(coordinates)}, {source}, {dtype(source), Copy(sizes)});
}

ValueId Builder::Reshape(ValueId source, SizeSpan sizes) {
  const Sizes old_sizes = this->sizes(source);
  if (SameForms(old_sizes, sizes) && IsDefined(graph_, source)) return source;
  if (std::ranges::equal(old_sizes, sizes, [](Size a, Size b) { return Provably(Equal(a, b)); })) {
    return Reindex(source, sizes, Coordinates(sizes));
  }
  if (Product(old_sizes) != Product(sizes)) {
    Require(false, absl::StrCat("cannot reshape ", ToString(old_sizes), " to ", ToString(sizes)));
    return Placeholder({dtype(source), Copy(sizes)});
  }
  return Reindex(source, sizes, Unflatten(Dot(Coordinates(sizes), ContiguousStrides(sizes)), old_sizes));
}

ValueId Builder::Permute(ValueId source, DimSpan order) {
  const TensorType old = type(source);
  bool valid = order.size() == old.sizes.size();
  for (int d = 0; d < old.rank(); ++d) valid = valid && std::ranges::count(order, d) == 1;
  if (!Require(valid, "a permutation must name each dimension once")) return Placeholder(old);
  Sizes sizes(order.size());
  Sizes coordinates(order.size());
  for (int d = 0; d < old.rank(); ++d) {
    sizes[d] = old.sizes[order[d]];
    coordinates[order[d]] = Coordinate(d, sizes[d]);
  }
  return Reindex(source, sizes, coordinates);
}

ValueId Builder::Transpose(ValueId source, int dim0, int dim1) {
  if (!RequireDim(source, dim0) || !RequireDim(source, dim1)) return Placeholder(type(source));
  Dims order;
  for (int d = 0; d < rank(source); ++d) order.push_back(d);
  std::swap(order[dim0], order[dim1]);
  return Permute(source, order);
}

ValueId Builder::Expand(ValueId source, SizeSpan sizes) {
  Sizes coordinates = this->sizes(source);
  if (SameForms(coordinates, sizes) && IsDefined(graph_, source)) return source;
  int dim = static_cast<int>(sizes.size()) - rank(source);
  for (Size& entry : coordinates) {
    if (dim < 0 || (entry != 1 && entry != sizes[dim])) {
      Require(false, absl::StrCat("cannot broadcast ", ToString(type(source)), " to ", ToString(sizes)));
      return Placeholder({dtype(source), Copy(sizes)});
    }
    entry = entry == 1 ? 0 : Coordinate(dim, sizes[dim]);
    ++dim;
  }
  return Reindex(source, sizes, coordinates);
}

ValueId Builder::Slice(ValueId source, int dim, Size start, Size length, Size step) {
  if (!RequireDim(source, dim)) return Placeholder(type(source));
  Sizes sizes = this->sizes(source);
  sizes[dim] = length;
  Sizes coordinates = Coordinates(sizes);
  coordinates[dim] = start + (coordinates[dim] * step);
  return Reindex(source, sizes, coordinates);
}

ValueId Builder::At(ValueId source, int dim, Size position) {
  if (!RequireDim(source, dim)) return Placeholder(type(source));
  Sizes sizes = this->sizes(source);
  sizes.erase(sizes.begin() + dim);
  Sizes coordinates = Coordinates(sizes);
  coordinates.insert(coordinates.begin() + dim, position);
  return Reindex(source, sizes, coordinates);
}

ValueId Builder::Unsqueeze(ValueId source, int dim) {
  if (dim != rank(source) && !RequireDim(source, dim)) return Placeholder(type(source));
  Sizes sizes = this->sizes(source);
  sizes.insert(sizes.begin() + dim, 1);
  Sizes coordinates = Coordinates(sizes);
  coordinates.erase(coordinates.begin() + dim);
  return Reindex(source, sizes, coordinates);
}

ValueId Builder::Flip(ValueId source, DimSpan dims) {
  const Sizes sizes = this->sizes(source);
  Sizes coordinates = Coordinates(sizes);
  for (int dim : dims) {
    if (RequireDim(source, dim)) coordinates[dim] = sizes[dim] - 1 - coordinates[dim];
  }
  return Reindex(source, sizes, coordinates);
}

ValueId Builder::Pad(ValueId source, SizeSpan low, SizeSpan high, Scalar value) {
  op::Pad pad{Copy(low), Copy(high), value.CastTo(dtype(source))};
  Sizes sizes = this->sizes(source);
  if (!Require(low.size() == sizes.size() && high.size() == sizes.size(), "pad needs two amounts for each dimension")) {
    return Placeholder(type(source));
  }
  Sizes kept = sizes;
  Sizes start(sizes.size());
  for (int d = 0; d < std::ssize(sizes); ++d) {
    sizes[d] += low[d] + high[d];
    start[d] = Max(-low[d], 0);
    kept[d] = Max(kept[d] - start[d] + Min(high[d], 0), 0);
    pad.low[d] = Max(low[d], 0);
    pad.high[d] = Max(high[d], 0);
  }
  if (Product(kept) == 0) return Constant(pad.value, sizes);
  for (int d = 0; d < std::ssize(sizes); ++d) start[d] += Coordinate(d, kept[d]);
  return Emit(std::move(pad), {Reindex(source, kept, start)});
}

ValueId Builder::Concat(ValueSpan pieces, int dim) { return Emit(op::Concat{dim}, pieces); }

ValueId Builder::Gather(ValueId source, SizeSpan coordinates, DimSpan indexed_dims, ValueSpan indices) {
  if (!indices.empty() && type(source).elements() == 0) {
    return Constant(Scalar::FromInt(0, dtype(source)), sizes(indices[0]));
  }
  return Emit(op::Gather{WithoutIndexed(coordinates, indexed_dims), Dims(indexed_dims.begin(), indexed_dims.end())},
              Joined({source}, indices));
}

ValueId Builder::Scatter(ValueId base, ValueId updates, SizeSpan coordinates, DimSpan indexed_dims, ValueSpan indices,
                         bool accumulate) {
  if (!indices.empty() && type(base).elements() == 0) return base;
  return Emit(op::Scatter{WithoutIndexed(coordinates, indexed_dims), Dims(indexed_dims.begin(), indexed_dims.end()),
                          accumulate},
              Joined({base, updates}, indices));
}

ValueId Builder::Reduce(ReduceKind kind, ValueId source, DimSpan dims, bool keep_dims) {
  Sizes kept = sizes(source);
  if (dims.empty()) {
    if (kind == ReduceKind::kArgMin || kind == ReduceKind::kArgMax) return Constant(Scalar(), kept);
    return Reshape(source, kept);
  }
  op::Reduce reduce{kind, Dims(dims.begin(), dims.end())};
  std::ranges::sort(reduce.dims);
  for (int dim : dims) {
    if (RequireDim(source, dim)) kept[dim] = 1;
  }
  const ValueId result = Emit(std::move(reduce), {source});
  return keep_dims ? Reshape(result, kept) : result;
}

ValueId Builder::Scan(ReduceKind kind, ValueId source, int dim) { return Emit(op::Scan{kind, dim}, {source}); }

void Builder::Check(ValueId condition) {
  if (!Require(VerifyNode(graph_, op::Check{}, {condition}, {}))) return;
  if (graph_.type(condition).elements() == 0 || AsConstant(condition) == Scalar::FromBool(true)) return;
  Share(op::Check{}, {condition}, {});
}

ValueId Builder::Matmul(ValueId a, ValueId b) { return Emit(op::Matmul{}, {a, b}); }

ValueId Builder::Convolution(ValueId input, ValueId weight, op::Convolution attributes) {
  return Emit(std::move(attributes), {input, weight});
}

ValueId Builder::Attention(ValueId q, ValueId k, ValueId v, std::optional<ValueId> mask, op::Attention attributes) {
  ValueIds operands = {q, k, v};
  if (mask) operands.push_back(*mask);
  return Emit(attributes, operands);
}

ValueIds Builder::Call(op::Call call, ValueSpan operands, absl::Span<const TensorType> results) {
  call.has_effects |= call.writes_outside;
  Op op = std::move(call);
  const bool valid = Require(VerifyNode(graph_, op, operands, results));
  return graph_.node(graph_.AddNode(std::move(op), valid ? operands : ValueSpan(), results)).results;
}

ValueIds Builder::Clone(const Graph& from, const Node& node, ValueSpan operands) {
  absl::InlinedVector<TensorType, 1> types;
  for (ValueId result : node.results) types.push_back(from.type(result));
  if (const auto* call = node.As<op::Call>()) return Call(*call, operands, types);
  if (const auto* input = node.As<op::Input>()) return {Input(types[0], input->strides)};
  if (!node.Is<op::Check>()) return {Emit(node.op, operands, types[0])};
  Check(operands.size() == 1 ? operands[0] : ValueId());
  return {};
}

ValueId Builder::Emit(Op op, ValueSpan operands, const TensorType& declared) {
  const SizeContext::Scope by_form(nullptr);  // Types match by form, and folding must not depend on hints.
  const absl::StatusOr<TensorType> result = InferType(graph_, op, operands, declared);
  if (!result.ok()) {
    Require(result.status());
    return Placeholder(operands.empty() || std::holds_alternative<op::Reindex>(op) ? declared : type(operands[0]));
  }
  ValueIds folded(operands.begin(), operands.end());
  if (std::optional<ValueId> existing = Fold(graph_, *result, op, folded)) return *existing;
  return graph_.node(Share(std::move(op), folded, {&*result, 1})).result();
}

NodeId Builder::Share(Op op, ValueSpan operands, absl::Span<const TensorType> results) {
  std::size_t hash = absl::HashOf(OpName(op), operands);
  ForEachAttribute(std::as_const(op), [&](std::string_view, const auto& field) { hash = absl::HashOf(hash, field); });
  for (const TensorType& result : results) hash = absl::HashOf(hash, result.dtype, result.sizes);

  auto& candidates = nodes_by_hash_[hash];
  for (NodeId id : candidates) {
    const Node& node = graph_.node(id);
    if (node.op == op && ValueSpan(node.operands) == operands &&
        (results.empty() || graph_.type(node.result()) == results[0])) {
      return id;
    }
  }
  return candidates.emplace_back(graph_.AddNode(std::move(op), operands, results));
}

bool Builder::Require(bool condition, std::string_view message) {
  return condition || Require(absl::InvalidArgumentError(message));
}

bool Builder::Require(const absl::Status& status) {
  status_.Update(status);
  return status.ok();
}

bool Builder::RequireDim(ValueId value, int dim) {
  return (dim >= 0 && dim < rank(value)) ||
         Require(false, absl::StrCat(ToString(type(value)), " has no dimension ", dim));
}

ValueId Builder::Placeholder(const TensorType& type) {
  return graph_.node(graph_.AddNode(op::Constant{Scalar::FromInt(0, type.dtype)}, {}, {&type, 1})).result();
}

}  // namespace dynamo::graph
