#include "graph/aten/shape.h"

#include <algorithm>
#include <cstddef>

#include "graph/aten/rejection.h"

namespace dynamo::graph::aten {

int WrapDim(std::int64_t dim, int rank) {
  rank = std::max(rank, 1);
  Require(dim >= -rank && dim < rank, "a dimension is out of range");
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

Dims WrapDims(SizeSpan dims, int rank) {
  Dims wrapped;
  for (Size dim : dims) {
    const int next = WrapDim(dim.constant(), rank);
    Require(std::ranges::count(wrapped, next) == 0, "a dimension is repeated");
    wrapped.push_back(next);
  }
  return wrapped;
}

Dims DimRange(int first, int end) {
  Dims dims;
  for (int dim = first; dim < end; ++dim) dims.push_back(dim);
  return dims;
}

Sizes Broadcast(SizeSpan a, SizeSpan b) {
  if (a.size() < b.size()) std::swap(a, b);
  Sizes sizes(a.begin(), a.end());
  for (std::size_t d = 0; d < b.size(); ++d) {
    Size& size = sizes[a.size() - b.size() + d];
    Require(size == b[d] || size == 1 || b[d] == 1, "sizes do not broadcast");
    if (size == 1) size = b[d];
  }
  return sizes;
}

bool ExpandsTo(SizeSpan sizes, SizeSpan target) {
  return sizes.size() <= target.size() && std::equal(sizes.rbegin(), sizes.rend(), target.rbegin(),
                                                     [](Size from, Size to) { return from == to || from == 1; });
}

Sizes InferSizes(Sizes sizes, Size elements) {
  Size* unknown = std::ranges::find(sizes, Size(-1));
  if (unknown != sizes.end()) *unknown = 1;
  Require(std::ranges::all_of(sizes, [](Size size) { return size >= 0; }), "a size is negative");
  if (unknown != sizes.end()) {
    Require(Product(sizes) > 0, "the size -1 is ambiguous");
    *unknown = FloorDiv(elements, Product(sizes));
  }
  Require(Product(sizes) == elements, "the sizes do not fit the number of elements");
  return sizes;
}

Sizes Part(SizeSpan sizes, int first, int end) { return {sizes.begin() + first, sizes.begin() + end}; }

Sizes Part(SizeSpan sizes, int first) { return {sizes.begin() + first, sizes.end()}; }

Sizes Join(SizeSpan front, SizeSpan back) {
  Sizes sizes(front.begin(), front.end());
  sizes.insert(sizes.end(), back.begin(), back.end());
  return sizes;
}

Sizes With(SizeSpan sizes, int dim, Size size) {
  Sizes changed(sizes.begin(), sizes.end());
  changed[dim] = size;
  return changed;
}

Sizes AtLeast1d(SizeSpan sizes) { return sizes.empty() ? Sizes{1} : Sizes(sizes.begin(), sizes.end()); }

Sizes PerDimension(SizeSpan values, int count) {
  if (values.size() == 1) return Sizes(count, values[0]);
  Require(std::ssize(values) == count, "a parameter has the wrong number of entries");
  return {values.begin(), values.end()};
}

}  // namespace dynamo::graph::aten
