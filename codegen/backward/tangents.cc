#include "codegen/backward/tangents.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "graph/builder.h"

namespace dynamo::codegen {
namespace {

// Which tangents a value depends on, in ascending order of precedence. A backward graph is linear in its tangents, so
// what depends only on absent ones is zero.
enum class Dependence : uint8_t { kNone, kAbsent, kPresent };

}  // namespace

absl::StatusOr<graph::Graph> FitToTangents(const graph::Graph& backward,
                                           std::span<const std::optional<graph::Sizes>> strides,
                                           const std::vector<bool>& wanted) {
  graph::Builder builder;
  std::vector<graph::ValueId> copies(backward.num_values());
  std::vector<Dependence> dependences(backward.num_values());
  const auto first_tangent = static_cast<int>(backward.inputs().size() - strides.size());
  for (const graph::Node& node : backward.nodes()) {
    graph::ValueIds operands;
    Dependence dependence = Dependence::kNone;
    for (const graph::ValueId operand : node.operands) {
      operands.push_back(copies[operand.index]);
      dependence = std::max(dependence, dependences[operand.index]);
    }
    graph::ValueIds results;
    if (const auto* input = node.As<graph::op::Input>(); input != nullptr && input->index >= first_tangent) {
      const std::optional<graph::Sizes>& given = strides[input->index - first_tangent];
      results = {builder.Input(backward.type(node.result()), given.value_or(input->strides))};
      dependence = given ? Dependence::kPresent : Dependence::kAbsent;
    } else if (dependence != Dependence::kAbsent) {
      results = builder.Clone(backward, node, operands);
    }
    for (size_t k = 0; k < node.results.size(); ++k) {
      const graph::TensorType& type = backward.type(node.results[k]);
      dependences[node.results[k].index] = dependence;
      copies[node.results[k].index] = dependence == Dependence::kAbsent
                                          ? builder.Constant(graph::Scalar::FromInt(0, type.dtype), type.sizes)
                                          : results[k];
    }
  }
  for (size_t k = 0; k < wanted.size(); ++k) {
    if (wanted[k]) builder.Output(copies[backward.outputs()[k].value.index], backward.outputs()[k].strides);
  }
  return std::move(builder).Finish();
}

}  // namespace dynamo::codegen
