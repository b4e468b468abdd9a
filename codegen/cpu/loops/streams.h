// The accesses of a nest that are worth prefetching.
#pragma once

#include <vector>

#include "codegen/fusion/loop_nest.h"

namespace dynamo::codegen::cpu {

// Those that run through memory along `vector_axis`, and vary with other loops of the domain alone. One that varies
// with no other, like a bias, stays in cache.
std::vector<Access> StreamedAccesses(const LoopNest& nest, graph::Size vector_axis);

}  // namespace dynamo::codegen::cpu
