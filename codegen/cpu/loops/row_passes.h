// Orders the reductions that one point of a nest needs into passes over a row, and shares work between the passes.
//
// A softmax makes three: the first finds the maximum; the second sums the exponentials, and keeps them in a row
// buffer; and the loop that stores reads them back. Only the first reads memory.
#pragma once

#include <vector>

#include "codegen/fusion/loop_nest.h"
#include "codegen/loops/dependences.h"
#include "codegen/loops/expr_emitter.h"

namespace dynamo::codegen::cpu {

struct Pass {
  graph::Sizes loops;
  std::vector<ExprId> reductions;  // They have the same loops, and do not need each other.
  std::vector<ExprId> roots;       // What the innermost loop evaluates.
  std::vector<ExprId> fills;       // What it keeps in row buffers for later passes.
  std::vector<ExprId> reads;       // What it takes from them.
  // The row has been read and is not yet written, so memory would be idle.
  bool prefetches = false;
};

// The passes that compute each reduction that `next` needs, that is not known in `scope`, and that varies only with
// loops around `scope`. The last of the result is `next` itself, with its reads added.
std::vector<Pass> PlanPasses(const LoopNest& nest, const Dependences& dependences, const Scope& scope, Pass next);

}  // namespace dynamo::codegen::cpu
