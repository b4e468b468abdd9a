// Emits pointwise nests that read across the grain of what they write.
//
// A vector along the innermost loop would take one element from each of many cache lines of such an operand. Instead it
// is read along its own rows, transposed in registers into a tile that stays in cache, and read from there.
#pragma once

#include <optional>
#include <vector>

#include "codegen/cpu/target.h"
#include "codegen/fusion/loop_nest.h"
#include "codegen/kernel/builder.h"

namespace dynamo::codegen::cpu {

struct Transposition {
  graph::Size across;         // The loop along which the loads are contiguous.
  std::vector<ExprId> loads;  // None is contiguous along the innermost loop.
};

// Nothing if the nest is not of this kind, or too small to gain.
std::optional<Transposition> FindTransposition(const LoopNest& nest);

void EmitTiles(const LoopNest& nest, const Transposition& transposition, const Target& target, bool threaded,
               kernel::Builder& builder);

}  // namespace dynamo::codegen::cpu
