#pragma once

#include <cstdint>
#include <vector>

#include "codegen/cpu/templates/convolution.h"

namespace dynamo::codegen::cpu {

// A zero-padded copy, in scratch memory, of the part of a convolution's input that a run of result pixels reads, so
// that no window needs a bounds check. Pixels count row-major over the batch and the result's spatial dimensions.
//
// The copy is a stack of slabs. A slab is one position of the first spatial dimension in one image, with one group's
// channels, and keeps the input's choice between channels first and last so that nothing is transposed.
class PaddedInput {
 public:
  // `problem` must outlive this.
  PaddedInput(const ConvolutionProblem& problem, const Target& target);

  // The strides of [batch, channels, spatial...] in the copy.
  const graph::Sizes& strides() const { return strides_; }
  graph::Size pixels_per_slab() const;
  int64_t bytes_per_pixel() const;

  // Emits the copy for `count` pixels from `first` on, `count` being `most` at most. Returns where element 0 of the
  // group's whole padded input would be.
  kernel::Value Copy(kernel::Value group, kernel::Value first, kernel::Value count, int64_t most) const;

 private:
  // The first slab that `pixel` reads, counting through the images.
  kernel::Value SlabOf(kernel::Value pixel) const;
  // Copies the dimensions from order_[level] inwards. `inside` says whether the outer ones are within the input.
  void CopyDimensions(size_t level, kernel::Value from, kernel::Value to, kernel::Value inside) const;

  const ConvolutionProblem& problem_;
  int lanes_;
  graph::Sizes sizes_;
  graph::Sizes strides_;
  std::vector<size_t> order_;  // The dimensions within a slab, outermost first.
};

}  // namespace dynamo::codegen::cpu
