// PyTorch's rules for dimension numbers and sizes. Each throws Invalid where eager raises.

#pragma once

#include <cstdint>

#include "graph/graph.h"
#include "graph/size.h"
#include "graph/size_context.h"

namespace dynamo::graph::aten {

// Rules order sizes only through these. The current SizeContext decides for symbolic ones.
inline bool operator<(Size a, Size b) {
  return a.is_constant() && b.is_constant() ? a.constant() < b.constant() : Holds(Less(a, b));
}
inline bool operator>(Size a, Size b) { return b < a; }
inline bool operator<=(Size a, Size b) { return !(b < a); }
inline bool operator>=(Size a, Size b) { return !(a < b); }

// Counts a negative `dim` from the end. A tensor without dimensions accepts 0 and -1.
int WrapDim(std::int64_t dim, int rank);
// In the given order. A repeated dimension is invalid.
Dims WrapDims(SizeSpan dims, int rank);
// first, first + 1, ..., end - 1.
Dims DimRange(int first, int end);

// The sizes that both stretch to.
Sizes Broadcast(SizeSpan a, SizeSpan b);
bool ExpandsTo(SizeSpan sizes, SizeSpan target);

// Replaces the one size that may be -1, so that there are `elements`.
Sizes InferSizes(Sizes sizes, Size elements);

// Entries `first` up to `end`, or all from `first` on.
Sizes Part(SizeSpan sizes, int first, int end);
Sizes Part(SizeSpan sizes, int first);
Sizes Join(SizeSpan front, SizeSpan back);
// `sizes` with entry `dim` replaced.
Sizes With(SizeSpan sizes, int dim, Size size);
// Indexing ops treat a tensor without dimensions as a vector of one element.
Sizes AtLeast1d(SizeSpan sizes);
// A parameter with an entry per spatial dimension, which may be given once for all `count` of them.
Sizes PerDimension(SizeSpan values, int count);

}  // namespace dynamo::graph::aten
