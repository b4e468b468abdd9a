// Emits the loops of a nest that has no template.
#pragma once

#include "codegen/cpu/loops/strategy.h"
#include "codegen/fusion/loop_nest.h"
#include "codegen/kernel/builder.h"
#include "codegen/loops/dependences.h"

namespace dynamo::codegen::cpu {

// Each reduction runs at the outermost point where the variables it depends on exist. A long float sum adds short
// blocks in its own type and the blocks in f64, so its error does not grow with its length.
void EmitLoops(const LoopNest& nest, const Dependences& dependences, const Strategy& strategy,
               kernel::Builder& builder);

}  // namespace dynamo::codegen::cpu
