// The kinds of kernel. Each takes a nest with simplified loops, whose ordered loops are the innermost.
#pragma once

#include <optional>
#include <vector>

#include "codegen/cuda/target.h"
#include "codegen/fusion/loop_nest.h"
#include "codegen/kernel/builder.h"

namespace dynamo::codegen::cuda {

// Any nest but a scan. With `atomic`, its additions to memory may collide.
void EmitLoops(const LoopNest& nest, const Target& target, bool atomic, kernel::Builder& builder);

// A nest with a running sink and no reduction. Each member of a team takes a stretch of the row.
void EmitScan(const LoopNest& nest, const Target& target, kernel::Builder& builder);

// The loads of a pointwise nest that are contiguous along another loop than the one that its stores are.
struct Transposition {
  graph::Size across;
  std::vector<ExprId> loads;
};
std::optional<Transposition> FindTransposition(const LoopNest& nest);
// Passes those loads through a tile of shared memory, so that reads and writes are both coalesced.
void EmitTiles(const LoopNest& nest, const Transposition& transposition, kernel::Builder& builder);

}  // namespace dynamo::codegen::cuda
