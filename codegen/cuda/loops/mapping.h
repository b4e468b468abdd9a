// How the loops of a nest are spread over blocks and threads.
#pragma once

#include <cstdint>

#include "codegen/cuda/loops/team.h"
#include "codegen/cuda/target.h"
#include "codegen/fusion/loop_nest.h"
#include "codegen/loops/dependences.h"

namespace dynamo::codegen::cuda {

// The leading loops of the domain, down to its outermost reduction, are rows. A team takes a row: its members share the
// reductions of that depth, and then the loops below. Whatever lies deeper runs in one thread.
struct Mapping {
  size_t row_depth = 0;
  int row_lanes = 1;  // A thread takes a vector of this many rows.
  TeamShape team;
  // This many teams take each row. They repeat its reductions, and share the loops below.
  int64_t parts = 1;
};

Mapping MapLoops(const LoopNest& nest, const Dependences& dependences, const Target& target);

// How many of `loops` come before the first place among them where a reduction under `roots` can be computed. All of
// them if no reduction varies with any.
size_t DepthOfFirstReduction(const LoopNest& nest, const Dependences& dependences, absl::Span<const ExprId> roots,
                             graph::SizeSpan loops);

// How many iterations of `variable`, the innermost loop around `roots`, a thread should take at once. It divides the
// extent, and is 1 if the loop has a reduction in it.
int LanesAlong(const LoopNest& nest, const Dependences& dependences, absl::Span<const ExprId> roots,
               graph::Size variable);

// The least power of two that is at least `count`, within [1, most].
int ThreadsFor(int64_t count, int64_t most);

}  // namespace dynamo::codegen::cuda
