// Spells a group out as a step, once every value's home is known.
#pragma once

#include "codegen/fusion/grouping.h"
#include "codegen/fusion/schedule.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// Constant offsets go into the step's arguments, so groups that differ only in where they work give equal nests.
Step LowerGroup(const graph::Graph& graph, const Grouping& grouping, const Group& group);

}  // namespace dynamo::codegen
