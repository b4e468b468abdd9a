#include "codegen/cuda/passes/expand_products.h"

#include <cstdint>
#include <limits>
#include <optional>

#include "codegen/passes/layout.h"
#include "codegen/passes/legalize.h"
#include "codegen/passes/rewrite.h"

namespace dynamo::codegen::cuda {
namespace {

using graph::Builder;
using graph::ReduceKind;
using graph::ScalarOp;
using graph::Size;
using graph::Sizes;
using graph::ValueId;
namespace op = graph::op;

// Plain loops do this many multiplications in about the time that it takes to launch a few copies.
constexpr int64_t kSmallProduct = 1 << 23;
constexpr int64_t kMaxDepthwiseTaps = 169;

// [B, H, M, K] times [B, G, K, N]. Each of the G matrices on the right serves a run of heads.
ValueId MultiplyHeads(Builder& b, ValueId left, ValueId right) {
  const Sizes l = b.sizes(left);
  const Sizes r = b.sizes(right);
  const Size run = FloorDiv(l[1], r[1]);
  const Sizes space = {l[0], l[1], l[2], r[3], l[3]};
  if (HintOf(graph::Product(space)) > kSmallProduct) {
    return b.Reshape(b.Matmul(b.Reshape(left, {l[0], r[1], run * l[2], l[3]}), right), {l[0], l[1], l[2], r[3]});
  }
  const Sizes at = graph::Coordinates(space);
  const ValueId rows = b.Reindex(left, space, {at[0], at[1], at[2], at[4]});
  return b.Reduce(ReduceKind::kSum, b.Mul(rows, b.Reindex(right, space, {at[0], FloorDiv(at[1], run), at[4], at[3]})),
                  {4});
}

ValueId ExpandAttention(Builder& b, const op::Attention& attention, graph::ValueSpan operands) {
  ValueId scores = MultiplyHeads(b, operands[0], b.Transpose(operands[1], 2, 3));
  scores = b.Mul(scores, b.ConstantLike(scores, attention.scale));
  const Sizes sizes = b.sizes(scores);
  const ValueId never = b.ConstantLike(scores, -std::numeric_limits<double>::infinity());
  if (operands.size() > 3) scores = b.Add(scores, operands[3]);
  if (attention.causal) {
    const Sizes at = graph::Coordinates(sizes);
    scores = b.Select(b.Binary(ScalarOp::kLe, b.Iota(at[3], sizes), b.Iota(at[2], sizes)), scores, never);
  }
  const ValueId greatest = b.Expand(b.Reduce(ReduceKind::kMax, scores, {3}, /*keep_dims=*/true), sizes);
  const ValueId powers = b.Unary(ScalarOp::kExp, b.Sub(scores, greatest));
  const ValueId total = b.Reduce(ReduceKind::kSum, powers, {3}, /*keep_dims=*/true);
  const ValueId weights = b.Mul(powers, b.Expand(b.Div(b.ConstantLike(total, 1), total), sizes));
  return MultiplyHeads(b, b.Select(b.Binary(ScalarOp::kEq, greatest, never), b.ConstantLike(weights, 0), weights),
                       operands[2]);
}

bool IsDepthwise(const op::Convolution& convolution, const Sizes& weight) {
  return convolution.groups > 1 && weight[1] == 1 &&
         HintOf(graph::Product(graph::SizeSpan(weight).subspan(2))) <= kMaxDepthwiseTaps;
}

}  // namespace

absl::StatusOr<graph::Graph> ExpandProducts(const graph::Graph& graph, AttentionTest keeps) {
  Builder b;
  return Rewrite(graph, b, [&](const graph::Node& node, graph::ValueSpan operands) -> std::optional<graph::ValueIds> {
    if (const auto* attention = node.As<op::Attention>(); attention && !keeps(b, node, operands)) {
      return graph::ValueIds{ExpandAttention(b, *attention, operands)};
    }
    if (const auto* convolution = node.As<op::Convolution>();
        convolution && IsDepthwise(*convolution, b.sizes(operands[1]))) {
      return graph::ValueIds{
          ConvolutionAsReduction(b, *convolution, operands[0], operands[1], graph.type(node.result()))};
    }
    return std::nullopt;
  });
}

}  // namespace dynamo::codegen::cuda
