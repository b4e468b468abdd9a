#include "codegen/cuda/loops/reduction_pass.h"

#include <algorithm>
#include <limits>

#include "codegen/passes/legalize.h"

namespace dynamo::codegen::cuda {
namespace {

using graph::DType;
using graph::ScalarOp;
using kernel::Value;
using kernel::Values;

// Adding more floats than this in turn loses too much of their sum.
constexpr int64_t kMaxAdditions = 128;

bool Applies(const Expr& expr, ScalarOp op) { return expr.kind == Expr::Kind::kApply && expr.op == op; }
bool IsFloatSum(const Expr& reduction) { return reduction.op == ScalarOp::kAdd && IsFloat(reduction.dtype); }

Value Weight(Value x, Value maximum) { return x.builder().Apply(ScalarOp::kExp, {x - maximum}); }

}  // namespace

std::vector<ExprId> ReductionPass::Due(const LoopNest& nest, const Dependences& dependences,
                                       absl::Span<const ExprId> roots, const Scope& scope) {
  std::vector<ExprId> due;
  dependences.Traverse(roots, [&](ExprId id) {
    if (scope.values[id]) return false;
    const auto is_bound = [&](graph::Size variable) { return static_cast<bool>(scope.Find(variable)); };
    if (nest.exprs[id].kind == Expr::Kind::kReduce && std::ranges::all_of(dependences.Of(id), is_bound))
      due.push_back(id);
    return true;
  });
  std::ranges::reverse(due);
  return due;
}

ReductionPass::ReductionPass(const LoopNest& nest, const Dependences& dependences, std::vector<ExprId>& due)
    : nest_(nest), dependences_(dependences) {
  for (ExprId candidate : due) {
    bool waits = nest.exprs[candidate].loops != nest.exprs[due.front()].loops;
    dependences.Traverse(nest.exprs[candidate].operands, [&](ExprId id) {
      waits |= std::ranges::count(due, id) > 0;
      return !waits;
    });
    if (!waits) totals_.push_back({candidate});
  }
  std::erase_if(due, [&](ExprId id) { return std::ranges::count(totals_, id, &Total::reduction) > 0; });
}

void ReductionPass::TakeSoftmaxSums(std::vector<ExprId>& due) {
  std::erase_if(due, [&](ExprId id) {
    const Expr& sum = nest_.exprs[id];
    const Expr& power = nest_.exprs[sum.operands[0]];
    if (!IsFloatSum(sum) || sum.loops != loops() || !Applies(power, ScalarOp::kExp)) return false;
    const Expr& shifted = nest_.exprs[power.operands[0]];
    if (!Applies(shifted, ScalarOp::kSub)) return false;
    const auto own = std::ranges::find(totals_, shifted.operands[1], &Total::reduction);
    const Expr& maximum = nest_.exprs[shifted.operands[1]];
    if (own == totals_.end() || maximum.op != ScalarOp::kMax || maximum.operands[0] != shifted.operands[0])
      return false;
    totals_.push_back({id, static_cast<int>(own - totals_.begin())});
    return true;
  });
}

std::vector<ExprId> ReductionPass::Terms() const {
  std::vector<ExprId> terms;
  for (const Total& total : totals_) {
    if (total.maximum < 0) terms.push_back(nest_.exprs[total.reduction].operands[0]);
  }
  return terms;
}

Values ReductionPass::Begin(kernel::Builder& b, int64_t steps) const {
  Values totals;
  for (const Total& total : totals_) {
    const Expr& reduction = nest_.exprs[total.reduction];
    const DType dtype = IsFloatSum(reduction) && steps > kMaxAdditions ? DType::kF64 : reduction.dtype;
    totals.push_back(b.Constant(dtype, Identity(reduction.op, dtype)));
  }
  return totals;
}

Values ReductionPass::Step(ExprEmitter& exprs, Scope& scope, Value counts, const Values& totals) const {
  kernel::Builder& b = totals.front().builder();
  Values next;
  for (const auto& [id, maximum] : totals_) {
    const Expr& reduction = nest_.exprs[id];
    const Expr& term = nest_.exprs[reduction.operands[0]];
    const Value total = totals[next.size()];
    const auto folded = [&](Value lanes) { return b.Cast(b.Reduce(reduction.op, scope.Widen(lanes)), total.dtype()); };
    if (maximum >= 0) {
      // While all is -inf, the sum stays 0.
      const Value shift = b.Select(Equal(next[maximum], -std::numeric_limits<double>::infinity()),
                                   b.Constant(reduction.dtype, 0), next[maximum]);
      const Value x = exprs.Evaluate(nest_.exprs[totals_[maximum].reduction].operands[0], scope);
      next.push_back(b.Fma(total, b.Cast(Weight(totals[maximum], shift), total.dtype()), folded(Weight(x, shift))));
    } else if (IsFloatSum(reduction) && Applies(term, ScalarOp::kMul) && !scope.in_vector() &&
               total.dtype() == term.dtype && dependences_.HasOneUser(reduction.operands[0])) {
      next.push_back(b.Fma(exprs.Evaluate(term.operands[0], scope), exprs.Evaluate(term.operands[1], scope), total));
    } else {
      next.push_back(b.Apply(reduction.op, {total, folded(exprs.Evaluate(reduction.operands[0], scope))}));
    }
  }
  for (size_t k = 0; counts && k < next.size(); ++k) next[k] = b.Select(counts, next[k], totals[k]);
  return next;
}

void ReductionPass::End(const Team* team, const Values& totals, Scope& scope) const {
  for (size_t k = 0; const auto& [id, maximum] : totals_) {
    Value total = totals[k++];
    kernel::Builder& b = total.builder();
    if (maximum >= 0)
      total = total * b.Cast(Weight(totals[maximum], scope.values[totals_[maximum].reduction]), total.dtype());
    scope.values[id] = b.Cast(team != nullptr ? team->Reduce(nest_.exprs[id].op, total) : total, nest_.exprs[id].dtype);
  }
}

}  // namespace dynamo::codegen::cuda
