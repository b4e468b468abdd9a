#include "codegen/cpu/loops/row_passes.h"

#include <algorithm>
#include <utility>

#include "codegen/cpu/loops/strategy.h"

namespace dynamo::codegen::cpu {
namespace {

// A longer row would leave the second-level cache before it was read back.
constexpr int64_t kMaxRowBytes = 256 << 10;
// Fewer are likely to be in the core's own caches.
constexpr int64_t kMinPrefetchedElements = 1 << 18;
// A row buffer costs a store and a load.
constexpr int kMinSavedInstructions = 5;

bool Has(const std::vector<ExprId>& ids, ExprId id) { return std::ranges::find(ids, id) != ids.end(); }

std::vector<Pass> GroupReductions(const LoopNest& nest, const Dependences& dependences, const Scope& scope,
                                  const Pass& next) {
  std::vector<bool> pending(nest.exprs.size());
  dependences.Traverse(next.roots, [&](ExprId id) { return pending[id] = !scope.values[id] && !Has(next.reads, id); });

  std::vector<Pass> passes;
  std::vector<size_t> passes_needed(nest.exprs.size());  // How many of the passes must have run.
  for (ExprId id = 0; id < std::ssize(nest.exprs); ++id) {
    if (!pending[id]) continue;
    const Expr& expr = nest.exprs[id];
    size_t& needed = passes_needed[id];
    for (ExprId input : expr.Inputs()) needed = std::max(needed, passes_needed[input]);
    const auto is_bound = [&](graph::Size variable) { return static_cast<bool>(scope.Find(variable)); };
    if (expr.kind != Expr::Kind::kReduce || !std::ranges::all_of(dependences.Of(id), is_bound)) continue;
    while (needed < passes.size() && passes[needed].loops != expr.loops) ++needed;
    if (needed == passes.size()) passes.push_back({.loops = expr.loops});
    passes[needed].reductions.push_back(id);
    passes[needed].roots.push_back(expr.operands[0]);
    ++needed;
  }
  return passes;
}

// What computing `root` again would cost in each iteration of the pass's one loop.
int SavedInstructions(const LoopNest& nest, const Dependences& dependences, ExprId root, graph::Size variable) {
  int instructions = 0;
  dependences.Traverse({root}, [&](ExprId id) {
    if (!dependences.VariesWith(id, variable)) return false;
    const Expr& expr = nest.exprs[id];
    const bool is_slow_load = expr.kind == Expr::Kind::kLoad &&
                              (expr.access.offset != kNoExpr || expr.access.index.CoefficientOf(variable) != 1);
    instructions += is_slow_load || expr.kind == Expr::Kind::kReduce ? kMinSavedInstructions : InstructionCount(expr);
    return true;
  });
  return instructions;
}

void ShareRows(const LoopNest& nest, const Dependences& dependences, std::vector<Pass>& passes) {
  std::vector<Pass*> computed_by(nest.exprs.size());
  for (Pass& pass : passes) {
    if (pass.loops.size() != 1) continue;
    const graph::Size variable = pass.loops[0];
    dependences.Traverse(pass.roots, [&](ExprId id) {
      if (!dependences.VariesWith(id, variable)) return false;
      const Expr& expr = nest.exprs[id];
      Pass*& earlier = computed_by[id];
      if (earlier == nullptr) earlier = &pass;
      if (earlier == &pass || TypicalExtent(variable) * graph::ByteSize(expr.dtype) > kMaxRowBytes ||
          SavedInstructions(nest, dependences, id, variable) < kMinSavedInstructions) {
        return expr.kind != Expr::Kind::kReduce;  // What is inside belongs to other loops.
      }
      if (!Has(earlier->fills, id)) earlier->fills.push_back(id);
      pass.reads.push_back(id);
      return false;
    });
  }
}

}  // namespace

std::vector<Pass> PlanPasses(const LoopNest& nest, const Dependences& dependences, const Scope& scope, Pass next) {
  std::vector<Pass> passes = GroupReductions(nest, dependences, scope, next);
  if (passes.size() > 1 && nest.domain.size() > 1 && TypicalIterations(nest.domain) >= kMinPrefetchedElements) {
    const graph::Sizes row = {nest.domain.back()};
    passes.back().prefetches = passes.back().loops == row && next.loops == row;
  }
  passes.push_back(std::move(next));
  if (passes.size() > 1 && !scope.in_vector()) ShareRows(nest, dependences, passes);
  return passes;
}

}  // namespace dynamo::codegen::cpu
