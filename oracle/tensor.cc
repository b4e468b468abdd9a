#include "oracle/tensor.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "graph/graph.h"
#include "graph/size.h"
#include "oracle/element.h"

namespace dynamo::oracle {

Ints ToInts(graph::SizeSpan sizes) {
  Ints ints;
  for (graph::Size size : sizes) ints.push_back(size.constant());
  return ints;
}

std::int64_t Offset(IntSpan coordinates, IntSpan strides) {
  std::int64_t offset = 0;
  for (std::size_t d = 0; d < coordinates.size(); ++d) offset += coordinates[d] * strides[d];
  return offset;
}

void ForEachCoordinate(IntSpan sizes, absl::FunctionRef<void(const Ints&)> visit) {
  if (std::ranges::count(sizes, 0) > 0) return;
  Ints coordinates(sizes.size());
  while (true) {
    visit(coordinates);
    std::size_t d = sizes.size();
    while (d > 0 && ++coordinates[d - 1] == sizes[d - 1]) coordinates[--d] = 0;
    if (d == 0) return;
  }
}

Tensor::Tensor(const graph::TensorType& type, absl::FunctionRef<Element(const Ints&)> element_at)
    : dtype_(type.dtype), sizes_(ToInts(type.sizes)), strides_(ToInts(graph::ContiguousStrides(type.sizes))) {
  elements_.reserve(type.elements().constant());
  ForEachCoordinate(sizes_, [&](const Ints& coordinates) { elements_.push_back(element_at(coordinates)); });
}

bool Tensor::Contains(IntSpan coordinates) const {
  return std::ranges::equal(coordinates, sizes_,
                            [](std::int64_t at, std::int64_t size) { return at >= 0 && at < size; });
}

}  // namespace dynamo::oracle
