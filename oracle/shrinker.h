// Smaller versions of a graph, for reducing a failure to its cause.

#pragma once

#include <vector>

#include "graph/graph.h"

namespace dynamo::oracle {

// Valid graphs that each differ from the valid `graph` by one simplification, boldest first: an output, write-back or
// effect is dropped, an output moves up to an operand, a value becomes an input or is bypassed, an extent shrinks
// throughout, or a layout becomes row-major. Following them always comes to an end.
std::vector<graph::Graph> SmallerGraphs(const graph::Graph& graph);

}  // namespace dynamo::oracle
