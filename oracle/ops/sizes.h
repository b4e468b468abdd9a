// Random sizes and strides, chosen to meet the edges of vectors and tiles.

#pragma once

#include <cstdint>

#include "oracle/random.h"
#include "oracle/tensor.h"

namespace dynamo::oracle::ops {

// At most `limit`, or 1.
std::int64_t RandomSize(Random& random, std::int64_t limit);
// With at most `budget` elements.
Ints RandomSizes(Random& random, int rank, std::int64_t budget);
// Sizes that broadcast to `sizes`.
Ints BroadcastSource(Random& random, Ints sizes);
// Other sizes with as many elements.
Ints Regrouped(Random& random, IntSpan sizes);
std::int64_t RandomDivisor(Random& random, std::int64_t number);

// Contiguous, channels-last, permuted, with gaps or, if `may_repeat`, expanded or overlapping.
Ints RandomStrides(Random& random, IntSpan sizes, bool may_repeat);

}  // namespace dynamo::oracle::ops
