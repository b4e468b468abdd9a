// Reshapes a nest's loops to fit its indices, without changing the order in which elements are visited.
#pragma once

#include "codegen/fusion/loop_nest.h"

namespace dynamo::codegen {

// Splits each loop whose variable an index divides, so that the index becomes linear; then joins neighbouring loops
// that every index treats as one. Not for a nest with a template.
void SimplifyLoops(LoopNest& nest);

}  // namespace dynamo::codegen
