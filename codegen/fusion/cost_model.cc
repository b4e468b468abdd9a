#include "codegen/fusion/cost_model.h"

#include <algorithm>
#include <cstdint>

#include "codegen/fusion/loop_nest.h"
#include "codegen/passes/layout.h"

namespace dynamo::codegen {
namespace {

using graph::ValueId;
namespace op = graph::op;

constexpr int64_t kFirstLevelCacheBytes = 32 << 10;
constexpr int kCachedLoadCost = 1;
constexpr int kDistantLoadCost = 4;
constexpr int kGatherCost = 8;
constexpr int kMaxTreeCost = 1 << 16;
// A launch takes as long as this many operations on one element, at 16 lanes to a vector.
constexpr double kLaunchCost = 500;
constexpr double kLanes = 16;

}  // namespace

bool IsTemplate(const graph::Node& node) {
  return node.Is<op::Matmul>() || node.Is<op::Convolution>() || node.Is<op::Attention>();
}

CostModel::CostModel(const graph::Graph& graph) : graph_(graph) {
  for (ValueId value{0}; value.index < graph.num_values(); ++value.index) {
    tree_costs_.push_back(TreeCost(value));
    follows_template_.push_back(InferFollowsTemplate(value));
  }
}

bool CostModel::PrefersRecomputing(ValueId value, double evaluations) const {
  const auto elements = static_cast<double>(TypicalElements(graph_, value));
  if (evaluations <= elements || IsTrivial(value)) return true;
  if (FollowsTemplate(value)) return false;
  const double compute = tree_costs_[value.index];
  const double load = LoadCost(value);
  const double padding = std::max(kLanes / elements, 1.0);  // A short vector costs what a full one does.
  return evaluations * padding * (compute - load) <= elements * padding * (compute + 2 * load) + kLaunchCost;
}

bool CostModel::IsTrivial(ValueId value) const {
  // A pad passes its uses on, so a costly source is stored without the padding.
  return tree_costs_[value.index] <= LoadCost(value) + 1 || graph_.producer(value).Is<op::Pad>();
}

int CostModel::OwnCost(ValueId value) const {
  const graph::Node& node = graph_.producer(value);
  if (const auto* pointwise = node.As<op::Pointwise>()) return OpCost(pointwise->op, graph_.dtype(value));
  if (node.Is<op::Gather>()) return kGatherCost;
  if (node.Is<op::Constant>() || node.Is<op::Reindex>()) return 0;
  return 1;
}

int CostModel::LoadCost(ValueId value) const {
  const int64_t bytes = TypicalElements(graph_, value) * graph::ByteSize(graph_.dtype(value));
  return bytes <= kFirstLevelCacheBytes ? kCachedLoadCost : kDistantLoadCost;
}

int CostModel::TreeCost(ValueId value) const {
  const graph::Node& node = graph_.producer(value);
  const auto cost_of = [&](ValueId operand) { return tree_costs_[operand.index]; };
  if (node.Is<op::Constant>() || node.Is<op::Iota>()) return OwnCost(value);
  if (node.Is<op::Reindex>()) {
    // What is costly under a broadcast gets stored when its own turn comes.
    const ValueId source = node.operands[0];
    return TypicalElements(graph_, value) > TypicalElements(graph_, source) ? kCachedLoadCost : cost_of(source);
  }
  if (node.Is<op::Pad>() || node.Is<op::Concat>())
    return cost_of(*std::ranges::max_element(node.operands, {}, cost_of));
  if (!node.Is<op::Pointwise>() && !node.Is<op::Gather>()) return LoadCost(value);
  int cost = OwnCost(value);
  for (ValueId operand : node.operands) cost += cost_of(operand);
  return std::min(cost, kMaxTreeCost);
}

bool CostModel::InferFollowsTemplate(ValueId value) const {
  const graph::Node& node = graph_.producer(value);
  if (IsTemplate(node)) return true;
  const bool elementwise =
      node.Is<op::Pointwise>() ||
      (node.Is<op::Reindex>() && ElementCount(graph_, value) == ElementCount(graph_, node.operands[0]));
  return elementwise && std::ranges::any_of(node.operands, [&](ValueId operand) { return FollowsTemplate(operand); });
}

}  // namespace dynamo::codegen
