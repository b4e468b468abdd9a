#include "graph/fold.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <variant>

#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"

namespace dynamo::graph {
namespace {

// Each reshape of a transpose that does not simplify multiplies an expression's length. Past this, a chain stays one.
constexpr std::int64_t kMaxComplexity = 128;

bool IsEmpty(const Graph& graph, ValueId value) { return graph.type(value).elements() == 0; }

// Whether a cast to `to` and back restores every value of `from`.
bool CastIsLossless(DType from, DType to) {
  return from == DType::kBool || (IsFloat(from) == IsFloat(to) && ByteSize(to) > ByteSize(from));
}

// The e for which `x op e` is x for every x. Adding +0 would turn -0 into +0, so addition has -0.
std::optional<Scalar> RightIdentity(ScalarOp op, DType dtype) {
  switch (op) {
    case ScalarOp::kAdd:
      return Scalar::FromDouble(-0.0, dtype);
    case ScalarOp::kSub:
    case ScalarOp::kOr:
      return Scalar::FromInt(0, dtype);
    case ScalarOp::kMul:
    case ScalarOp::kDiv:
      return Scalar::FromInt(1, dtype);
    case ScalarOp::kAnd:
      return Scalar::FromInt(-1, dtype);
    default:
      return std::nullopt;
  }
}

// The value of every element of a node with elements, where an empty operand alone decides it.
std::optional<Scalar> ValueOfEmptyOperand(const Graph& graph, DType dtype, const Op& op, ValueSpan operands) {
  const auto empty = [&](ValueId value) { return IsEmpty(graph, value); };
  if (std::ranges::none_of(operands, empty)) return std::nullopt;
  if (const auto* pad = std::get_if<op::Pad>(&op)) return pad->value;
  if (const auto* reduce = std::get_if<op::Reduce>(&op)) {
    return Scalar::FromInt(reduce->kind == ReduceKind::kProd || reduce->kind == ReduceKind::kAll ? 1 : 0, dtype);
  }
  const bool sums_nothing = std::holds_alternative<op::Matmul>(op) || std::holds_alternative<op::Convolution>(op) ||
                            (std::holds_alternative<op::Attention>(op) && empty(operands[2]));
  return sums_nothing ? std::optional(Scalar::FromInt(0, dtype)) : std::nullopt;
}

void MakeConstant(Scalar value, Op& op, ValueIds& operands) {
  op = op::Constant{value};
  operands.clear();
}

std::optional<ValueId> FoldCast(const Graph& graph, DType dtype, Op& op, ValueIds& operands) {
  const ValueId source = operands[0];
  if (graph.dtype(source) == dtype) return source;
  if (std::optional<Scalar> constant = ConstantOf(graph, source)) {
    MakeConstant(constant->CastTo(dtype), op, operands);
    return std::nullopt;
  }
  const Node& inner = graph.producer(source);
  if (inner.op == op && graph.dtype(inner.operands[0]) == dtype && CastIsLossless(dtype, graph.dtype(source))) {
    return inner.operands[0];
  }
  return std::nullopt;
}

std::optional<ValueId> FoldPointwise(const Graph& graph, ScalarOp op, DType dtype, ValueSpan operands) {
  if (op == ScalarOp::kSelect) {
    if (std::optional<Scalar> condition = ConstantOf(graph, operands[0]))
      return operands[condition->AsInt() != 0 ? 1 : 2];
    if (operands[1] == operands[2]) return operands[1];
  } else if (const std::optional<Scalar> identity = RightIdentity(op, dtype)) {
    if (ConstantOf(graph, operands[1]) == identity) return operands[0];
    const bool commutes = op != ScalarOp::kSub && op != ScalarOp::kDiv;
    if (commutes && ConstantOf(graph, operands[0]) == identity) return operands[1];
  }
  return std::nullopt;
}

// Whether `coordinates` sends each element of a tensor with `sizes` to the same place in `target`.
bool IsIdentity(SizeSpan coordinates, const Sizes& sizes, const TensorType& target) {
  return sizes == target.sizes && coordinates == SizeSpan(Coordinates(sizes));
}

std::optional<ValueId> FoldReindex(const Graph& graph, const TensorType& type, Op& op, ValueIds& operands) {
  Sizes& coordinates = std::get<op::Reindex>(op).coordinates;
  if (IsIdentity(coordinates, type.sizes, graph.type(operands[0]))) return operands[0];
  const auto is_small = [](Size size) { return size.complexity() <= kMaxComplexity; };
  const Node& inner = graph.producer(operands[0]);
  if (const auto* constant = inner.As<op::Constant>()) {
    MakeConstant(constant->value, op, operands);
  } else if (const auto* iota = inner.As<op::Iota>()) {
    const Size composed = SubstituteCoordinates(iota->expression, coordinates);
    if (!is_small(composed)) return std::nullopt;
    op = op::Iota{composed};
    operands.clear();
  } else if (const auto* reindex = inner.As<op::Reindex>()) {
    Sizes composed = SubstituteCoordinates(reindex->coordinates, coordinates);
    if (!std::ranges::all_of(composed, is_small)) return std::nullopt;
    coordinates = std::move(composed);
    operands = inner.operands;
    if (IsIdentity(coordinates, type.sizes, graph.type(operands[0]))) return operands[0];
  }
  return std::nullopt;
}

}  // namespace

std::optional<ValueId> Fold(const Graph& graph, const TensorType& type, Op& op, ValueIds& operands) {
  if (std::holds_alternative<op::Input>(op)) return std::nullopt;
  const std::optional<Scalar> known =
      type.elements() == 0 ? Scalar::FromInt(0, type.dtype) : ValueOfEmptyOperand(graph, type.dtype, op, operands);
  if (known) {
    MakeConstant(*known, op, operands);
  } else if (const auto* pointwise = std::get_if<op::Pointwise>(&op)) {
    return pointwise->op == ScalarOp::kCast ? FoldCast(graph, type.dtype, op, operands)
                                            : FoldPointwise(graph, pointwise->op, type.dtype, operands);
  } else if (std::holds_alternative<op::Reindex>(op)) {
    return FoldReindex(graph, type, op, operands);
  } else if (std::holds_alternative<op::Pad>(op)) {
    if (graph.type(operands[0]) == type) return operands[0];
  } else if (std::holds_alternative<op::Concat>(op)) {
    operands.erase(std::ranges::remove_if(operands, [&](ValueId piece) { return IsEmpty(graph, piece); }).begin(),
                   operands.end());
    if (operands.size() == 1) return operands[0];
  } else if (const auto* scatter = std::get_if<op::Scatter>(&op)) {
    if (IsEmpty(graph, operands[1])) return operands[0];
    if (!scatter->accumulate && IsIdentity(scatter->coordinates, graph.sizes(operands[1]), type)) return operands[1];
  }
  if (const auto* iota = std::get_if<op::Iota>(&op); iota != nullptr && iota->expression.is_constant()) {
    MakeConstant(Scalar::FromInt(iota->expression.constant()), op, operands);
  }
  return std::nullopt;
}

std::optional<Scalar> ConstantOf(const Graph& graph, ValueId value) {
  const auto* constant = graph.producer(value).As<op::Constant>();
  return constant != nullptr ? std::optional(constant->value) : std::nullopt;
}

}  // namespace dynamo::graph
