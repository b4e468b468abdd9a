// Graphs for tests, from their text form.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "codegen/cuda/program.h"
#include "graph/graph.h"

namespace dynamo::codegen::cuda::testing {

// `text` may use the symbols s0 to s3, which can be any size. It must be valid.
graph::Graph SymbolicGraph(std::string_view text);
// The same graph with each symbol sN replaced by `sizes[N]`.
graph::Graph ConcreteGraph(std::string_view text, const std::vector<int64_t>& sizes);
// `options`, with a symbol for each of `hints`.
Options WithHints(Options options, const std::vector<int64_t>& hints);

}  // namespace dynamo::codegen::cuda::testing
