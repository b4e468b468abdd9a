// Which elements index tensors address. Reads and writes through indices share this.

#pragma once

#include <cstdint>
#include <vector>

#include "graph/aten/row.h"

namespace dynamo::graph::aten {

// Addresses one element of a tensor for each position of `sizes`. See op::Gather.
struct Subscript {
  Sizes sizes;
  Sizes coordinates;
  Dims indexed_dims;
  ValueIds indices;
};

enum class Negatives : std::uint8_t { kFail, kCountFromEnd };

// `index` as i64 from 0 to `size - 1`. Any other value fails the run.
Expr CheckedIndex(Expr index, Size size, Negatives negatives);

// Throws Invalid unless argument `i` is an i32 or i64 tensor.
void RequireIndexType(const Args& args, int i);

// The elements of `index`, of any rank, take the place of dimension `dim` of a tensor with sizes `source`.
Subscript AlongDim(SizeSpan source, int dim, Expr index, Negatives negatives = Negatives::kFail);
// As in `torch.gather`: `index` has the rank of the tensor and gives the coordinate along `dim`.
Subscript PerElement(SizeSpan source, int dim, Expr index);
// Throws Invalid unless the index in argument 2 suits PerElement() along dimension argument 1 of argument 0.
void RequirePerElementIndex(const Args& args);

// What `self[indices]` selects, for the list of optional integer tensors in argument 1.
class AdvancedIndex {
 public:
  // Throws Invalid, or Declined for a mask.
  explicit AdvancedIndex(const Args& args);

  const Sizes& sizes() const { return sizes_; }
  // The layout of eager's result.
  Layout ResultLayout() const;
  Subscript Lower(const Site& site) const;

 private:
  const Layout& self_;
  std::vector<const Tensor*> indices_;
  Dims indexed_dims_;
  Dims other_dims_;
  Sizes block_;      // The sizes that the indices broadcast to.
  int leading_ = 0;  // How many of other_dims_ precede the block in the result.
  Sizes sizes_;
};

// Argument `i` as one value to store in argument 0: a number, or a tensor without dimensions. Eager raises if it
// overflows, so for a tensor that might, FillValue() throws Declined.
void RequireFillValue(const Args& args, int i);
Expr FillValue(const Site& site, int i);

Expr Gather(Expr source, const Subscript& at);
// `updates` broadcasts to the subscript's sizes. Throws Declined where eager would round after every addition.
Expr Scatter(Expr base, const Subscript& at, Expr updates, bool accumulate);

}  // namespace dynamo::graph::aten
