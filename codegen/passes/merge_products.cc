#include "codegen/passes/merge_products.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "codegen/passes/layout.h"
#include "codegen/passes/rewrite.h"

namespace dynamo::codegen {
namespace {

using graph::ValueId;
using graph::ValueIds;

// A smaller sum stays in a near cache, so adding to it is cheap.
constexpr int64_t kLeastResultBytes = 64 << 10;
// Joining copies the operands, so they must be this many times smaller than the result.
constexpr int64_t kLeastResultPerOperand = 4;

int64_t OperandElements(const graph::Graph& graph, graph::ValueSpan operands) {
  return TypicalElements(graph, operands[0]) + TypicalElements(graph, operands[1]);
}

bool IsShallowProduct(const graph::Graph& graph, const graph::Node& node) {
  if (!node.Is<graph::op::Matmul>()) return false;
  const int64_t elements = TypicalElements(graph, node.result());
  return elements * ByteSize(graph.dtype(node.result())) >= kLeastResultBytes &&
         elements >= kLeastResultPerOperand * OperandElements(graph, node.operands);
}

// By value: whether it is a shallow product or a sum of them, and only ever added to another such.
std::vector<bool> FindTerms(const graph::Graph& graph) {
  const std::vector<int> uses = CountUses(graph);
  std::vector<bool> is_of_products(graph.num_values());
  std::vector<bool> is_term(graph.num_values());
  const auto may_merge = [&](ValueId value) { return is_of_products[value.index] && uses[value.index] == 1; };
  for (const graph::Node& node : graph.nodes()) {
    const auto* pointwise = node.As<graph::op::Pointwise>();
    const bool merges =
        pointwise != nullptr && pointwise->op == graph::ScalarOp::kAdd && std::ranges::all_of(node.operands, may_merge);
    if (merges) is_term[node.operands[0].index] = is_term[node.operands[1].index] = true;
    if (merges || IsShallowProduct(graph, node)) is_of_products[node.result().index] = true;
  }
  return is_term;
}

// The sum of `total`, if that is valid, and of products that have yet to be built.
struct Sum {
  ValueId total;
  ValueIds lefts;
  ValueIds rights;
  int64_t operand_elements = 0;

  void Add(graph::Builder& b, const Sum& other) {
    if (other.total.valid()) AddToTotal(b, other.total);
    lefts.insert(lefts.end(), other.lefts.begin(), other.lefts.end());
    rights.insert(rights.end(), other.rights.begin(), other.rights.end());
    operand_elements += other.operand_elements;
  }

  void Multiply(graph::Builder& b) {
    const int rank = b.rank(lefts.front());
    const ValueId left = b.Concat(lefts, rank - 1);
    AddToTotal(b, b.Matmul(left, b.Concat(rights, rank - 2)));
    *this = {.total = total};
  }

  void AddToTotal(graph::Builder& b, ValueId value) { total = total.valid() ? b.Add(total, value) : value; }
};

}  // namespace

absl::StatusOr<graph::Graph> MergeProducts(graph::Graph graph) {
  const std::vector<bool> is_term = FindTerms(graph);
  if (std::ranges::count(is_term, true) == 0) return graph;
  std::vector<Sum> sums(graph.num_values());
  graph::Builder b;
  return Rewrite(graph, b, [&](const graph::Node& node, graph::ValueSpan operands) -> std::optional<ValueIds> {
    if (node.Is<graph::op::Matmul>()) {
      sums[node.result().index] = {{}, {operands[0]}, {operands[1]}, OperandElements(graph, node.operands)};
    }
    if (operands.empty() || !is_term[node.operands[0].index]) return std::nullopt;
    Sum sum = std::move(sums[node.operands[0].index]);
    sum.Add(b, sums[node.operands[1].index]);
    // Operands that wait take memory, but not much more than the product that would otherwise wait to be added.
    const bool is_last = !is_term[node.result().index];
    if (!sum.lefts.empty() && (is_last || sum.operand_elements >= TypicalElements(graph, node.result()))) {
      sum.Multiply(b);
    }
    if (is_last) return ValueIds{sum.total};
    sums[node.result().index] = std::move(sum);
    return std::nullopt;  // Nothing will read it.
  });
}

}  // namespace dynamo::codegen
