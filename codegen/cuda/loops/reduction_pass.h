// Reductions that run in the same loops at once.
#pragma once

#include <vector>

#include "codegen/cuda/loops/team.h"
#include "codegen/fusion/loop_nest.h"
#include "codegen/kernel/builder.h"
#include "codegen/loops/dependences.h"
#include "codegen/loops/expr_emitter.h"

namespace dynamo::codegen::cuda {

// The totals that one thread carries through the loops. The nest must outlive this.
class ReductionPass {
 public:
  // The reductions that `roots` need, that `scope` lacks and that can be computed there, each after those that it
  // reads.
  static std::vector<ExprId> Due(const LoopNest& nest, const Dependences& dependences, absl::Span<const ExprId> roots,
                                 const Scope& scope);

  // Takes the first of `due`, and those others that have its loops and wait for none of `due`.
  ReductionPass(const LoopNest& nest, const Dependences& dependences, std::vector<ExprId>& due);

  // Also takes each sum of `exp(x - m)` for which it has `m`, the maximum of `x`. Such a sum is rescaled whenever the
  // maximum grows, which spares a softmax one reading of its row.
  void TakeSoftmaxSums(std::vector<ExprId>& due);

  const graph::Sizes& loops() const { return nest_.exprs[totals_.front().reduction].loops; }
  // The expressions that each iteration evaluates.
  std::vector<ExprId> Terms() const;

  // Long float sums are kept in f64. `steps` bounds the iterations of one thread.
  kernel::Values Begin(kernel::Builder& b, int64_t steps) const;
  // Folds in the terms at `scope`, unless `counts` is there and false.
  kernel::Values Step(ExprEmitter& exprs, Scope& scope, kernel::Value counts, const kernel::Values& totals) const;
  // Makes the results known in `scope`. `team` is null if one thread ran every iteration.
  void End(const Team* team, const kernel::Values& totals, Scope& scope) const;

 private:
  struct Total {
    ExprId reduction = kNoExpr;
    int maximum = -1;  // For a softmax's sum, the position of its maximum among the totals.
  };

  const LoopNest& nest_;
  const Dependences& dependences_;
  std::vector<Total> totals_;
};

}  // namespace dynamo::codegen::cuda
