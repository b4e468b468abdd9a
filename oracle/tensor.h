// Dense tensors of elements, and walks over their coordinates.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/size.h"
#include "oracle/element.h"

namespace dynamo::oracle {

// Sizes, strides or coordinates.
using Ints = absl::InlinedVector<std::int64_t, 6>;
using IntSpan = absl::Span<const std::int64_t>;

// Requires constants.
Ints ToInts(graph::SizeSpan sizes);
std::int64_t Offset(IntSpan coordinates, IntSpan strides);
// Visits every coordinate within `sizes` in row-major order.
void ForEachCoordinate(IntSpan sizes, absl::FunctionRef<void(const Ints&)> visit);

class Tensor {
 public:
  Tensor() = default;
  // Fills a tensor of constant sizes in row-major order.
  Tensor(const graph::TensorType& type, absl::FunctionRef<Element(const Ints&)> element_at);

  graph::DType dtype() const { return dtype_; }
  const Ints& sizes() const { return sizes_; }
  // In row-major order.
  std::span<const Element> elements() const { return elements_; }
  std::span<Element> elements() { return elements_; }

  bool Contains(IntSpan coordinates) const;
  // These require Contains(coordinates).
  const Element& at(IntSpan coordinates) const { return elements_[Offset(coordinates, strides_)]; }
  Element& at(IntSpan coordinates) { return elements_[Offset(coordinates, strides_)]; }

 private:
  graph::DType dtype_ = graph::DType::kF32;
  Ints sizes_;
  Ints strides_;
  std::vector<Element> elements_;
};

}  // namespace dynamo::oracle
