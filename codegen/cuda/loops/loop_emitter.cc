#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "codegen/cuda/loops/emitters.h"
#include "codegen/cuda/loops/mapping.h"
#include "codegen/cuda/loops/reduction_pass.h"
#include "codegen/cuda/loops/team.h"
#include "codegen/loops/dependences.h"
#include "codegen/loops/expr_emitter.h"

namespace dynamo::codegen::cuda {
namespace {

using graph::Size;
using graph::SizeSpan;
using kernel::Value;
using kernel::Values;

// The passes over a row that is unrolled share its loads, and what is computed from them, in registers.
constexpr int64_t kMaxUnrolledElements = 16;
constexpr int64_t kMaxUnrolledExprs = 1024;

// The threads that share some loops. One of them runs iterations `number`, `number + count`, and so on.
struct Sharers {
  Value number;
  int64_t count = 1;
};

// How a thread runs the leading loops of a list, as one. The rest lie inside a reduction's place.
struct Stage {
  SizeSpan loops;
  int lanes = 1;
  Size positions;
  Size steps;
  bool is_unrolled = false;
};

// Maps the values that loops carry to those of the next iteration. An unrolled step that may lie past the end repeats
// the last position, and is told by `counts`.
using Body = absl::FunctionRef<Values(Scope& scope, Value counts, const Values& carried)>;

class LoopEmitter {
 public:
  LoopEmitter(const LoopNest& nest, const Target& target, bool atomic, kernel::Builder& builder)
      : nest_(nest),
        dependences_(nest),
        mapping_(MapLoops(nest, dependences_, target)),
        atomic_(atomic),
        roots_(SinkInputs(nest)),
        b_(builder),
        exprs_(nest, builder),
        team_(builder, mapping_.team, FloorDiv(IterationCount(Rows()), mapping_.row_lanes) * mapping_.parts) {}

  void Emit() {
    Scope scope = exprs_.OutermostScope();
    BindPosition(team_.job() / mapping_.parts, Rows(), mapping_.row_lanes, scope);
    Resolve(roots_, scope, &team_);
    const Sharers sharers = {team_.job() % mapping_.parts * team_.size() + team_.member(),
                             team_.size() * mapping_.parts};
    const Value is_first = sharers.count > 1 ? Equal(sharers.number, 0) : Value();
    EmitSinks(0, mapping_.row_depth, scope, team_.has_job() & is_first);
    EmitDomain(mapping_.row_depth, scope, sharers, team_.has_job());
  }

 private:
  SizeSpan Rows() const { return SizeSpan(nest_.domain).first(mapping_.row_depth); }
  Sharers Alone() { return {b_.Index(0)}; }

  void EmitDomain(size_t depth, const Scope& outer, Sharers sharers, Value live) {
    if (depth == nest_.domain.size()) return;
    const Stage stage = PlanStage(SizeSpan(nest_.domain).subspan(depth), roots_, sharers);
    Run(stage, sharers, outer, {}, [&](Scope& scope, Value counts, const Values&) {
      Resolve(roots_, scope, nullptr);
      EmitSinks(depth + 1, depth + stage.loops.size(), scope, live & counts);
      EmitDomain(depth + stage.loops.size(), scope, Alone(), live & counts);
      return Values();
    });
  }

  // The sinks that have from `first` to `last` loops, where `last` loops are open.
  void EmitSinks(size_t first, size_t last, const Scope& outer, Value live) {
    for (size_t depth = first; depth <= last; ++depth) {
      const auto is_due = [&](const Sink& sink) { return sink.loops.size() == depth; };
      if (std::ranges::none_of(nest_.sinks, is_due)) continue;
      Scope scope = outer;
      Value condition = live;
      for (size_t k = depth; k < last; ++k) condition = condition & Equal(scope.Find(nest_.domain[k]), 0);
      if (depth < last) scope.vector = {};
      When(condition, [&] {
        if (!atomic_) return exprs_.EmitSinks(depth, scope);
        const Sink& sink = nest_.sinks.front();
        b_.AtomicAdd(exprs_.Element(sink.access, scope), exprs_.Evaluate(sink.value, scope));
      });
    }
  }

  // Makes known in `scope` the reductions under `roots` that can be computed there: by `team`, or else by each thread.
  void Resolve(absl::Span<const ExprId> roots, Scope& scope, const Team* team) {
    const Sharers sharers = team != nullptr ? Sharers{team->member(), team->size()} : Alone();
    for (std::vector<ExprId> due = ReductionPass::Due(nest_, dependences_, roots, scope); !due.empty();) {
      ReductionPass pass(nest_, dependences_, due);
      const Stage stage = PlanStage(pass.loops(), pass.Terms(), sharers);
      if (!stage.is_unrolled) pass.TakeSoftmaxSums(due);
      const Size steps = stage.steps * IterationCount(SizeSpan(pass.loops()).subspan(stage.loops.size()));
      pass.End(team, Accumulate(pass, pass.loops(), sharers, scope, {}, pass.Begin(b_, steps.range().max)), scope);
    }
  }

  Values Accumulate(const ReductionPass& pass, SizeSpan loops, Sharers sharers, const Scope& outer, Value live,
                    const Values& totals) {
    const std::vector<ExprId> terms = pass.Terms();
    const Stage stage = PlanStage(loops, terms, sharers);
    loops.remove_prefix(stage.loops.size());
    return Run(stage, sharers, outer, totals, [&](Scope& scope, Value counts, const Values& carried) {
      Resolve(terms, scope, nullptr);
      return loops.empty() ? pass.Step(exprs_, scope, live & counts, carried)
                           : Accumulate(pass, loops, Alone(), scope, live & counts, carried);
    });
  }

  Stage PlanStage(SizeSpan loops, absl::Span<const ExprId> roots, Sharers sharers) const {
    bool reduces = false;
    int64_t exprs = 0;
    dependences_.Traverse(roots, [&](ExprId id) {
      if (std::ranges::none_of(loops, [&](Size variable) { return dependences_.VariesWith(id, variable); }))
        return false;
      reduces |= nest_.exprs[id].kind == Expr::Kind::kReduce;
      ++exprs;
      return true;
    });
    const auto plan = [&](size_t count) {
      Stage stage = {.loops = loops.first(count)};
      if (count == loops.size() && !reduces && nest_.ordered.empty() && !mapping_.team.interleaved) {
        stage.lanes = LanesAlong(nest_, dependences_, roots, loops.back());
      }
      stage.positions = FloorDiv(IterationCount(stage.loops), stage.lanes);
      stage.steps = CeilDiv(stage.positions, sharers.count);
      const Size elements = stage.steps * stage.lanes;
      stage.is_unrolled = stage.positions.is_constant() && !reduces && count == loops.size() &&
                          elements.constant() <= std::min(kMaxUnrolledElements, kMaxUnrolledExprs / (exprs + 1));
      return stage;
    };
    const Stage whole = plan(DepthOfFirstReduction(nest_, dependences_, roots, loops));
    // A lone thread has no use for a flat position, which costs divisions.
    return sharers.count > 1 || whole.is_unrolled ? whole : plan(1);
  }

  Values Run(const Stage& stage, Sharers sharers, const Scope& outer, Values carried, Body body) {
    const auto iterate = [&](Value position, Value counts, const Values& values) {
      Scope scope = outer;
      BindPosition(position, stage.loops, stage.lanes, scope);
      return body(scope, counts, values);
    };
    if (!stage.is_unrolled) {
      return b_.For(sharers.number, stage.positions, sharers.count, carried,
                    [&](Value position, const Values& values) { return iterate(position, {}, values); });
    }
    const int64_t positions = stage.positions.constant();
    for (int64_t first = 0; first < positions; first += sharers.count) {
      const Value position = sharers.number + first;
      carried = first + sharers.count <= positions
                    ? iterate(position, {}, carried)
                    : iterate(kernel::Min(position, positions - 1), position < positions, carried);
    }
    return carried;
  }

  const LoopNest& nest_;
  const Dependences dependences_;
  const Mapping mapping_;
  const bool atomic_;
  const std::vector<ExprId> roots_;
  kernel::Builder& b_;
  ExprEmitter exprs_;
  const Team team_;
};

}  // namespace

void EmitLoops(const LoopNest& nest, const Target& target, bool atomic, kernel::Builder& builder) {
  LoopEmitter(nest, target, atomic, builder).Emit();
}

}  // namespace dynamo::codegen::cuda
