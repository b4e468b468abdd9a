#include "codegen/fusion/use_graph.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/hash/hash.h"

namespace dynamo::codegen {
namespace {

using graph::Size;
using graph::Sizes;
using graph::ValueId;
namespace op = graph::op;

bool AnyDependsOn(graph::SizeSpan expressions, Size variable) {
  return std::ranges::any_of(expressions, [&](Size expression) { return expression.DependsOn(variable); });
}

}  // namespace

UseId UseGraph::Demand(int group, ValueId value, Sizes index, Sizes guard, Sizes scope) {
  if (!guard.empty() && BoundsGuard(index, graph_.sizes(value)) == Sizes()) guard.clear();
  while (!scope.empty() && !AnyDependsOn(index, scope.back()) && !AnyDependsOn(guard, scope.back())) scope.pop_back();

  const auto key = std::tie(group, value, index, guard, scope);
  UseIds& similar = by_hash_[absl::HashOf(key)];
  for (UseId id : similar) {
    const Use& use = grouping_.uses[id];
    if (key == std::tie(use.group, use.value, use.index, use.guard, use.scope)) return id;
  }
  const auto id = static_cast<UseId>(grouping_.uses.size());
  grouping_.uses.emplace_back(group, value, std::move(index), std::move(guard), std::move(scope));
  similar.push_back(id);
  by_value_[value.index].push_back(id);
  return id;
}

void UseGraph::Compute(UseId id) {
  Use use = grouping_.uses[id];  // Demands move the uses.
  const graph::Node& node = graph_.producer(use.value);
  const auto demand = [&](ValueId operand, Sizes index) {
    use.operands.push_back(Demand(use.group, operand, std::move(index), use.guard, use.scope));
  };
  if (const auto* reindex = node.As<op::Reindex>()) {
    demand(node.operands[0], graph::SubstituteCoordinates(reindex->coordinates, use.index));
  } else if (const auto* reduce = node.As<op::Reduce>()) {
    ComputeReduction(use, *reduce, node.operands[0]);
  } else if (const auto* pad = node.As<op::Pad>()) {
    Sizes index = use.index;
    for (size_t d = 0; d < index.size(); ++d) index[d] -= pad->low[d];
    AddBranch(use, node.operands[0], std::move(index));
  } else if (const auto* concat = node.As<op::Concat>()) {
    Sizes index = use.index;
    for (ValueId piece : node.operands) {
      AddBranch(use, piece, index);
      index[concat->dim] -= graph_.sizes(piece)[concat->dim];
    }
  } else if (node.Is<op::Gather>()) {
    use.source = homes_.AnyStrides(node.operands[0], use.group);
    for (size_t k = 1; k < node.operands.size(); ++k) demand(node.operands[k], use.index);
  } else {
    for (ValueId operand : node.operands) demand(operand, use.index);
  }
  use.computed = true;
  grouping_.uses[id] = std::move(use);
}

void UseGraph::ComputeReduction(Use& use, const op::Reduce& reduce, ValueId source) {
  Sizes index = use.index;
  for (int dim : reduce.dims) index.insert(index.begin() + dim, 0);
  Sizes scope = use.scope;
  for (int dim : homes_.PreferredOrder(source)) {
    const Size extent = graph_.sizes(source)[dim];
    if (extent == 1 || !std::ranges::binary_search(reduce.dims, dim)) continue;
    index[dim] = LoopVariable(static_cast<int>(scope.size()), extent);
    scope.push_back(index[dim]);
    use.reduced.push_back(index[dim]);
  }
  use.operands.push_back(Demand(use.group, source, std::move(index), {}, std::move(scope)));
}

void UseGraph::AddBranch(Use& use, ValueId piece, Sizes index) {
  const std::optional<Sizes> branch = BoundsGuard(index, graph_.sizes(piece));
  if (!branch) return;
  Sizes guard = use.guard;
  for (Size condition : *branch) {
    if (!Contains(guard, condition)) guard.push_back(condition);
  }
  use.operands.push_back(Demand(use.group, piece, std::move(index), std::move(guard), use.scope));
  use.branches.push_back(*branch);
}

}  // namespace dynamo::codegen
