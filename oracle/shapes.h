// Random dtypes, sizes and layouts, biased towards the edges of vectors and tiles.

#pragma once

#include <cstdint>

#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"
#include "oracle/random.h"

namespace dynamo::oracle {

// Mostly f32, if `allowed` has it.
graph::DType RandomDType(Random& random, graph::DTypeSet allowed = 0xff);

// From 1 to `limit`; or, rarely, 0.
int RandomExtent(Random& random, std::int64_t limit);
// Sizes with at most `budget` elements.
graph::Sizes RandomSizes(Random& random, int rank, std::int64_t budget);
// Other sizes with the same number of elements.
graph::Sizes RandomRegrouping(Random& random, graph::SizeSpan sizes);
graph::Dims RandomPermutation(Random& random, int rank);
// An ascending, non-empty choice among `rank` dimensions, which must be at least 1.
graph::Dims RandomDims(Random& random, int rank);

// Row-major, permuted or with gaps. They never overlap.
graph::Sizes RandomStrides(Random& random, graph::SizeSpan sizes);
// Strides of 0 and windows that slide over each other.
graph::Sizes RandomOverlappingStrides(Random& random, graph::SizeSpan sizes);

}  // namespace dynamo::oracle
