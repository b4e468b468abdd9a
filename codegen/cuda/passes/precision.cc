#include "codegen/cuda/passes/precision.h"

#include <ranges>

namespace dynamo::codegen::cuda {
namespace {

using graph::DType;
using graph::ValueId;
namespace op = graph::op;

bool IsCast(const graph::Node& node) {
  return node.Is<op::Pointwise>() && node.As<op::Pointwise>()->op == graph::ScalarOp::kCast;
}

bool OnlyMoves(const graph::Node& node) {
  return node.Is<op::Reindex>() || node.Is<op::Concat>() ||
         (node.Is<op::Pad>() && node.As<op::Pad>()->value.Bits() == 0);
}

std::optional<ValueId> NarrowedWithin(graph::Builder& b, ValueId value, DType dtype, int depth) {
  const graph::Node node = b.graph().producer(value);
  if (IsCast(node) && b.dtype(node.operands[0]) == dtype) return node.operands[0];
  if (const std::optional<graph::Scalar> constant = b.AsConstant(value); constant && constant->Bits() == 0)
    return b.Cast(value, dtype);
  if (!OnlyMoves(node) || depth == 0) return std::nullopt;
  graph::ValueIds operands;
  for (ValueId operand : node.operands) {
    const std::optional<ValueId> narrowed = NarrowedWithin(b, operand, dtype, depth - 1);
    if (!narrowed) return std::nullopt;
    operands.push_back(*narrowed);
  }
  if (const auto* concat = node.As<op::Concat>()) return b.Concat(operands, concat->dim);
  if (const auto* pad = node.As<op::Pad>()) return b.Pad(operands[0], pad->low, pad->high, pad->value);
  return b.Reindex(operands[0], b.sizes(value), node.As<op::Reindex>()->coordinates);
}

}  // namespace

std::optional<ValueId> Narrowed(graph::Builder& b, ValueId value, DType dtype) {
  constexpr int kMaxMoves = 6;
  return b.dtype(value) == DType::kF32 ? NarrowedWithin(b, value, dtype, kMaxMoves) : std::nullopt;
}

std::vector<DType> TypesAsUsed(const graph::Graph& graph) {
  std::vector<DType> types(graph.num_values());
  std::vector<bool> is_used(graph.num_values());
  const auto use = [&](ValueId value, DType dtype) {
    const bool agrees = graph.dtype(value) == DType::kF32 && IsStorageOnly(dtype) &&
                        (!is_used[value.index] || types[value.index] == dtype);
    types[value.index] = agrees ? dtype : graph.dtype(value);
    is_used[value.index] = true;
  };
  for (const graph::Output& output : graph.outputs()) use(output.value, DType::kF32);
  for (const graph::WriteBack& write : graph.write_backs()) use(write.value, DType::kF32);
  for (const graph::Node& node : std::views::reverse(graph.nodes())) {
    for (ValueId result : node.results) {
      if (!is_used[result.index]) use(result, DType::kF32);
    }
    const DType dtype = IsCast(node)      ? graph.dtype(node.result())
                        : OnlyMoves(node) ? types[node.result().index]
                                          : DType::kF32;
    for (ValueId operand : node.operands) use(operand, dtype);
  }
  return types;
}

}  // namespace dynamo::codegen::cuda
