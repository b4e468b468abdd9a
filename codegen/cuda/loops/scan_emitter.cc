#include <algorithm>
#include <cstdint>

#include "codegen/cuda/loops/emitters.h"
#include "codegen/cuda/loops/mapping.h"
#include "codegen/cuda/loops/team.h"
#include "codegen/loops/expr_emitter.h"
#include "codegen/passes/legalize.h"

namespace dynamo::codegen::cuda {
namespace {

using graph::DType;
using graph::ScalarOp;
using kernel::Value;
using kernel::Values;

constexpr int kBlockThreads = 256;
constexpr int64_t kShortestStretch = 4;

}  // namespace

void EmitScan(const LoopNest& nest, const Target& target, kernel::Builder& builder) {
  kernel::Builder& b = builder;
  const Sink& sink = nest.sinks.front();
  const ScalarOp op = sink.kind == Sink::Kind::kRunningSum ? ScalarOp::kAdd : ScalarOp::kMul;
  const DType dtype = nest.exprs[sink.value].dtype;
  const DType wide = dtype == DType::kF32 ? DType::kF64 : dtype;
  const graph::SizeSpan rows = graph::SizeSpan(nest.domain).first(nest.domain.size() - nest.ordered.size());
  const graph::Size length = IterationCount(nest.ordered);

  // The product of a stretch may overflow where the running one does not.
  const int64_t useful = op == ScalarOp::kMul && IsFloat(dtype) ? 1 : HintOf(length) / kShortestStretch;
  const int members = ThreadsFor(std::min(useful, target.resident_threads / TypicalIterations(rows)), kBlockThreads);
  ExprEmitter exprs(nest, b);
  const Team team(b, {kBlockThreads, members}, IterationCount(rows));
  Scope row = exprs.OutermostScope();
  BindPosition(team.job(), rows, 1, row);

  const Value first = team.member() * CeilDiv(length, members);
  const auto walk = [&](Value start, bool stores) {
    return b.For(first, kernel::Min(first + CeilDiv(length, members), length), 1, {start},
                 [&](Value position, const Values& before) {
                   Scope scope = row;
                   BindPosition(position, nest.ordered, 1, scope);
                   const Value total = b.Apply(op, {before[0], b.Cast(exprs.Evaluate(sink.value, scope), wide)});
                   if (stores) exprs.Consume(sink, b.Cast(total, dtype), scope);
                   return Values{total};
                 })[0];
  };
  const Value identity = b.Constant(wide, Identity(op, wide));
  const Value start = members > 1 ? team.Prefix(op, identity, walk(identity, /*stores=*/false)) : identity;
  When(team.has_job(), [&] { walk(start, /*stores=*/true); });
}

}  // namespace dynamo::codegen::cuda
