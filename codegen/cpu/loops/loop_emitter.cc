#include "codegen/cpu/loops/loop_emitter.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "codegen/cpu/loops/row_passes.h"
#include "codegen/cpu/loops/streams.h"
#include "codegen/loops/expr_emitter.h"
#include "codegen/passes/legalize.h"

namespace dynamo::codegen::cpu {
namespace {

using graph::DType;
using graph::ScalarOp;
using graph::Size;
using kernel::Value;
using kernel::Values;

// Adding this many floats in turn loses about 2^-22 of their sum at worst, and twice as many is still tolerable.
constexpr int64_t kAdditionsPerBlock = 32;
constexpr int64_t kMaxStackRowBytes = 4096;

// Maps the values that a loop carries to those of its next iteration.
using Body = absl::FunctionRef<Values(Scope& scope, const Values& carried)>;
using Iterations = absl::FunctionRef<Values(const Values& carried)>;

// How to run one loop.
struct Loop {
  Size variable;
  bool is_vector = false;
  bool is_unrolled = false;
  // Run only this one of Strategy::parts() shares of the iterations.
  Value part;
  // If not 0, the iterations come in blocks of this many, each of which `around_block` runs.
  int64_t block = 0;
  std::function<Values(const Values& carried, Iterations block)> around_block;
};

bool IsFloatSum(const Expr& reduction) { return reduction.op == ScalarOp::kAdd && graph::IsFloat(reduction.dtype); }

class LoopEmitter {
 public:
  LoopEmitter(const LoopNest& nest, const Dependences& dependences, const Strategy& strategy, kernel::Builder& builder)
      : nest_(nest),
        dependences_(dependences),
        strategy_(strategy),
        b_(builder),
        exprs_(nest, builder),
        rows_(nest.exprs.size()) {}

  void Emit() {
    Scope scope = exprs_.OutermostScope();
    const Pass whole = {.loops = nest_.domain, .roots = SinkInputs(nest_)};
    if (strategy_.task_count() == 1) {
      EmitDomain(whole, scope, {});
      return;
    }
    // The reductions that vary with no loop run once in each thread, and not once in each task.
    Pass rest = RunPasses(whole, scope);
    const size_t depth = strategy_.task_depth();
    b_.ForEachTask(strategy_.task_count(), [&](Value task) {
      Value position = task / strategy_.parts();
      for (size_t k = depth; k-- > 0;) {
        const Size extent = ExtentOf(nest_.domain[k]);
        scope.Bind(nest_.domain[k], k == 0 ? position : position % extent);
        position = position / extent;
      }
      rest.loops.erase(rest.loops.begin(), rest.loops.begin() + static_cast<int>(depth));
      EnterDomainLoop(rest, scope, {}, strategy_.parts() > 1 ? task % strategy_.parts() : Value());
    });
  }

 private:
  // The domain. `rest` holds its loops that are not yet open, and `running` the totals of a scan once it has begun.

  Values EmitDomain(const Pass& rest, Scope& scope, Values running) {
    const Pass next = RunPasses(rest, scope);
    exprs_.EmitSinks(nest_.domain.size() - rest.loops.size(), scope);
    const Sink& sink = nest_.sinks[0];
    if (!sink.is_running()) return rest.loops.empty() ? Values() : EnterDomainLoop(next, scope, {});

    const ScalarOp op = sink.kind == Sink::Kind::kRunningSum ? ScalarOp::kAdd : ScalarOp::kMul;
    const DType dtype = nest_.exprs[sink.value].dtype;
    const DType wide = dtype == DType::kF32 ? DType::kF64 : dtype;
    const bool begins = rest.loops.size() == nest_.ordered.size();
    if (begins) running = {Identity(op, wide, scope.vector.lanes)};
    if (rest.loops.empty()) {
      running = {b_.Apply(op, {running[0], b_.Cast(exprs_.Evaluate(sink.value, scope), wide)})};
      exprs_.Consume(sink, b_.Cast(running[0], dtype), scope);
    } else {
      running = EnterDomainLoop(next, scope, running);
    }
    return begins ? Values() : running;
  }

  Values EnterDomainLoop(const Pass& rest, const Scope& outer, const Values& running, Value part = {}) {
    const Size variable = rest.loops[0];
    const bool is_vector = VectorLoop(rest, outer) == variable && !Contains(nest_.ordered, variable);
    const Pass inner = {.loops = {rest.loops.begin() + 1, rest.loops.end()}, .roots = rest.roots};
    return Run({.variable = variable, .is_vector = is_vector, .part = part}, outer, running,
               [&](Scope& scope, const Values& carried) {
                 ReadRows(rest, scope);
                 return EmitDomain(inner, scope, carried);
               });
  }

  // Reductions.

  // Makes known in `scope` the reductions that `next` needs and that can be computed here.
  Pass RunPasses(const Pass& next, Scope& scope) {
    std::vector<Pass> passes = PlanPasses(nest_, dependences_, scope, next);
    for (size_t k = 0; k + 1 < passes.size(); ++k) RunPass(passes[k], scope);
    return std::move(passes.back());
  }

  void RunPass(const Pass& pass, Scope& scope) {
    for (ExprId id : pass.fills) {
      const Size count = ExtentOf(pass.loops[0]);
      const DType dtype = nest_.exprs[id].dtype;
      const bool fits = count.is_constant() && count.constant() * graph::ByteSize(dtype) <= kMaxStackRowBytes;
      rows_[id] = fits ? b_.Stack(dtype, count.constant()) : b_.Scratch(dtype, count);
    }
    const Size vector = VectorLoop(pass, scope);
    const int lanes = vector.is_constant() ? scope.vector.lanes : strategy_.Lanes(vector);
    const bool unrolls =
        scope.in_vector() && std::ranges::all_of(pass.reductions, [&](ExprId id) { return strategy_.Unrolls(id); });
    std::vector<Loop> loops;
    for (Size variable : pass.loops) loops.push_back({variable, variable == vector, unrolls});
    const bool is_blocked = !unrolls && SumInBlocks(pass, lanes, loops);

    Values totals;
    for (ExprId id : pass.reductions) {
      const Expr& reduction = nest_.exprs[id];
      totals.push_back(
          Identity(reduction.op, is_blocked && IsFloatSum(reduction) ? DType::kF64 : reduction.dtype, lanes));
    }
    totals = EnterPassLoop(pass, loops, scope, totals);
    for (size_t k = 0; k < totals.size(); ++k) {
      const Expr& reduction = nest_.exprs[pass.reductions[k]];
      const Value total = vector.is_constant() ? totals[k] : b_.Reduce(reduction.op, totals[k]);
      scope.values[pass.reductions[k]] = b_.Cast(total, reduction.dtype);
    }
  }

  // If the pass has a float sum too long to add in turn, has one of its loops run in blocks.
  bool SumInBlocks(const Pass& pass, int lanes, std::vector<Loop>& loops) {
    if (std::ranges::none_of(pass.reductions, [&](ExprId id) { return IsFloatSum(nest_.exprs[id]); })) return false;
    int64_t additions = 1;
    for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
      const int64_t steps = CeilDiv(ExtentOf(loop->variable), loop->is_vector ? lanes : 1).range().max;
      if (steps <= 2 * kAdditionsPerBlock / additions) {
        additions *= steps;
        continue;
      }
      loop->block = std::max<int64_t>(kAdditionsPerBlock / additions, 1);
      loop->around_block = [this, &pass, lanes](const Values& totals, Iterations block) {
        return AddBlock(pass, lanes, totals, block);
      };
      return true;
    }
    return false;
  }

  Values AddBlock(const Pass& pass, int lanes, const Values& totals, Iterations block) {
    Values partials = totals;
    for (size_t k = 0; k < totals.size(); ++k) {
      const Expr& reduction = nest_.exprs[pass.reductions[k]];
      if (IsFloatSum(reduction)) partials[k] = Identity(reduction.op, reduction.dtype, lanes);
    }
    partials = block(partials);
    for (size_t k = 0; k < totals.size(); ++k) {
      if (IsFloatSum(nest_.exprs[pass.reductions[k]])) partials[k] = totals[k] + b_.Cast(partials[k], DType::kF64);
    }
    return partials;
  }

  Values EnterPassLoop(const Pass& pass, absl::Span<const Loop> loops, const Scope& outer, const Values& totals) {
    return Run(loops[0], outer, totals, [&](Scope& scope, const Values& carried) {
      ReadRows(pass, scope);
      Pass inner = {.roots = pass.roots};  // With no loops, so that it is not planned to read rows.
      RunPasses(inner, scope);
      return loops.size() > 1 ? EnterPassLoop(pass, loops.subspan(1), scope, carried)
                              : Accumulate(pass, scope, carried);
    });
  }

  // Fetches this part of the row that will be stored next, and of the row that will be loaded next.
  void Prefetch(const Scope& scope) {
    const Size row = nest_.domain.end()[-2];
    if (scope.vector.variable != nest_.domain.back() ||
        !std::ranges::all_of(nest_.domain, [&](Size variable) { return static_cast<bool>(scope.Find(variable)); })) {
      return;
    }
    for (Access access : StreamedAccesses(nest_, nest_.domain.back())) {
      const LoopNest::Argument& argument = nest_.arguments[access.argument];
      if (!argument.may_change) access.index = access.index.Substitute(row, row + 1);
      for (int lane = 0; lane < scope.vector.lanes; lane += kCacheLineBytes / graph::ByteSize(argument.dtype)) {
        b_.Prefetch(exprs_.Pointer(access, scope) + lane, 2);
      }
    }
  }

  Values Accumulate(const Pass& pass, Scope& scope, Values totals) {
    if (pass.prefetches) Prefetch(scope);
    for (ExprId id : pass.fills) {
      b_.Store(rows_[id] + scope.Find(pass.loops[0]), scope.Widen(exprs_.Evaluate(id, scope)), scope.vector.mask);
    }
    const bool folds_lanes = Contains(pass.loops, scope.vector.variable);
    for (size_t k = 0; k < totals.size(); ++k) {
      const Expr& reduction = nest_.exprs[pass.reductions[k]];
      const Expr& term = nest_.exprs[pass.roots[k]];
      // This depends on the nest alone, so a sum that is computed twice rounds alike both times.
      const bool fuses = IsFloatSum(reduction) && term.kind == Expr::Kind::kApply && term.op == ScalarOp::kMul &&
                         dependences_.HasOneUser(pass.roots[k]);
      const Value next =
          fuses ? b_.Fma(exprs_.Evaluate(term.operands[0], scope), exprs_.Evaluate(term.operands[1], scope), totals[k])
                : b_.Apply(reduction.op, {totals[k], exprs_.Evaluate(pass.roots[k], scope)});
      totals[k] = folds_lanes && scope.vector.mask ? b_.Select(scope.vector.mask, next, totals[k]) : next;
    }
    return totals;
  }

  void ReadRows(const Pass& pass, Scope& scope) {
    for (ExprId id : pass.reads) {
      scope.values[id] = b_.Load(rows_[id] + scope.Find(pass.loops[0]), scope.vector.lanes, scope.vector.mask);
    }
  }

  Value Identity(ScalarOp op, DType dtype, int lanes) {
    return b_.Constant(dtype, codegen::Identity(op, dtype), lanes);
  }

  // Loops.

  // Which of the pass's loops runs in vectors; a constant if none does.
  Size VectorLoop(const Pass& pass, const Scope& scope) const {
    if (scope.in_vector()) return 0;
    if (Contains(pass.loops, strategy_.column())) return strategy_.column();
    bool is_innermost = true;
    dependences_.Traverse(pass.roots, [&](ExprId id) {
      const bool is_inside = dependences_.VariesWith(id, pass.loops.back()) && std::ranges::count(pass.reads, id) == 0;
      is_innermost &= !is_inside || nest_.exprs[id].kind != Expr::Kind::kReduce;
      return is_inside;
    });
    return is_innermost ? pass.loops.back() : 0;
  }

  Values Run(const Loop& loop, const Scope& outer, Values carried, Body body) {
    const auto iterate = [&](Value position, const Scope::Vector& vector, const Values& values) {
      Scope scope = outer;
      scope.Bind(loop.variable, position);
      scope.vector = vector;
      return body(scope, values);
    };
    const Size extent = ExtentOf(loop.variable);
    if (loop.is_unrolled) {
      for (int64_t i = 0; i < extent.constant(); ++i) carried = iterate(b_.Index(i), outer.vector, carried);
      return carried;
    }
    if (!loop.is_vector) {
      return Repeat(loop, 0, extent, 1, carried,
                    [&](Value i, const Values& in) { return iterate(i, outer.vector, in); });
    }

    const int lanes = strategy_.Lanes(loop.variable);
    const graph::Sizes cuts = strategy_.Cuts(loop.variable);
    for (size_t k = 1; k < cuts.size(); ++k) {
      Scope::Vector vector = {
          .variable = loop.variable, .lanes = lanes, .range = {cuts[k - 1].range().min, (cuts[k] - 1).range().max}};
      const Size steps = FloorDiv(cuts[k] - cuts[k - 1], lanes);
      carried = Repeat(loop, cuts[k - 1], steps, lanes, carried,
                       [&](Value i, const Values& in) { return iterate(i, vector, in); });
      const Size left = Mod(cuts[k] - cuts[k - 1], lanes);
      if (left == 0) continue;
      vector.mask = b_.FirstLanes(left, lanes);
      const auto finish = [&](const Values& in) { return iterate(b_.Index(cuts[k] - left), vector, in); };
      // Only loops that carry nothing are shared. The first share is never longer than another.
      const Value is_due = (b_.Index(left) > 0) & (loop.part ? kernel::Equal(loop.part, 0) : Value());
      carried = b_.If(
          is_due, [&] { return loop.block == 0 ? finish(carried) : loop.around_block(carried, finish); },
          [&] { return carried; });
    }
    return carried;
  }

  // Runs `body` at start, start + stride, ..., `steps` times; or as many of those as the loop's share holds.
  Values Repeat(const Loop& loop, Size start, Size steps, int64_t stride, const Values& carried,
                absl::FunctionRef<Values(Value, const Values&)> body) {
    if (steps == 0) return carried;
    if (loop.part) {
      const auto boundary = [&](Value part) { return part * steps / strategy_.parts() * stride + start; };
      return b_.For(boundary(loop.part), boundary(loop.part + 1), stride, carried, body);
    }
    // No extent is 0, so if this loop does not run, its tail does.
    const Size end = start + steps * stride;
    if (loop.block == 0) return b_.ForHoisting(start, end, stride, carried, body);
    const int64_t length = loop.block * stride;
    return b_.For(start, end, length, carried, [&](Value first, const Values& totals) {
      const Value last = Mod(steps, loop.block) == 0 ? first + length : kernel::Min(first + length, end);
      return loop.around_block(totals, [&](const Values& in) { return b_.For(first, last, stride, in, body); });
    });
  }

  const LoopNest& nest_;
  const Dependences& dependences_;
  const Strategy& strategy_;
  kernel::Builder& b_;
  ExprEmitter exprs_;
  Values rows_;  // By expression: the row buffer that holds it.
};

}  // namespace

void EmitLoops(const LoopNest& nest, const Dependences& dependences, const Strategy& strategy,
               kernel::Builder& builder) {
  LoopEmitter(nest, dependences, strategy, builder).Emit();
}

}  // namespace dynamo::codegen::cpu
