#include "codegen/cuda/loops/emit_nest.h"

#include <algorithm>
#include <optional>

#include "codegen/cuda/loops/emitters.h"
#include "codegen/kernel/builder.h"
#include "codegen/loops/simplify_loops.h"

namespace dynamo::codegen::cuda {

absl::StatusOr<kernel::Kernel> EmitNest(LoopNest nest, const Target& target, bool deterministic) {
  const Sink::Kind kind = nest.sinks.front().kind;
  const bool is_scan = nest.sinks.front().is_running();
  const bool may_race = !deterministic && !nest.ordered.empty();
  const bool atomic = may_race && kind == Sink::Kind::kAdd && ByteSize(nest.exprs[nest.sinks.front().value].dtype) >= 4;
  if (atomic || (may_race && kind == Sink::Kind::kStore && nest.sinks.front().access.offset != kNoExpr))
    nest.ordered.clear();
  if (!nest.ordered.empty()) {
    graph::Sizes rows;
    graph::Sizes ordered;
    for (const graph::Size variable : nest.domain)
      (Contains(nest.ordered, variable) ? ordered : rows).push_back(variable);
    nest.domain = rows;
    nest.domain.insert(nest.domain.end(), ordered.begin(), ordered.end());
    nest.sinks.front().loops = nest.domain;
  }
  SimplifyLoops(nest);

  kernel::Builder builder;
  if (is_scan) {
    EmitScan(nest, target, builder);
  } else if (const std::optional<Transposition> transposition = FindTransposition(nest)) {
    EmitTiles(nest, *transposition, builder);
  } else {
    EmitLoops(nest, target, atomic, builder);
  }
  return builder.Finish();
}

}  // namespace dynamo::codegen::cuda
