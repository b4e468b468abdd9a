#pragma once

#include <vector>

#include "codegen/fusion/schedule.h"

namespace dynamo::codegen {

// For each step, the earlier steps that wrote to a buffer which it reads, in ascending order.
std::vector<std::vector<int>> ProducersOf(const Schedule& schedule);

}  // namespace dynamo::codegen
