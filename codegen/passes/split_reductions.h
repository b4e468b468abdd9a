// A long reduction with few results has nothing for threads to share.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace dynamo::codegen {

struct ReductionShape {
  int64_t elements = 0;
  int64_t results = 0;
  int64_t rows = 1;           // The extent of the dimensions that lie outside all the reduced ones in memory.
  bool is_innermost = false;  // Whether neighbours in memory go to one result.
};

// The most chunks that such a reduction is worth on a CPU. It depends on sizes alone, so a result is the same on any
// number of threads.
int64_t ChunksForCpu(const ReductionShape& shape);

// Turns each reduction that is worth several chunks into one over each chunk, and a second over those partial results.
// Takes a legalised graph.
absl::StatusOr<graph::Graph> SplitReductions(
    graph::Graph graph, absl::FunctionRef<int64_t(const ReductionShape&)> most_chunks = ChunksForCpu);

}  // namespace dynamo::codegen
