#pragma once

#include <cstdint>
#include <vector>

#include "codegen/cpu/templates/template.h"

namespace dynamo::codegen::cpu {

// A zero-padded cross-correlation over one or more spatial dimensions. The result is [batch, outputs, spatial...].
struct ConvolutionProblem {
  StridedTensor input;   // [batch, channels, spatial...]
  StridedTensor weight;  // [outputs, channels / groups, window...]. Symbolic sizes are pinned.
  // Each of these has one entry per spatial dimension.
  graph::Sizes result_sizes;
  std::vector<int64_t> stride;
  std::vector<int64_t> padding;  // Before the first element; `result_sizes` implies the padding after the last.
  std::vector<int64_t> dilation;
  int64_t groups = 1;
  Packing* packing = nullptr;  // For `weight`, if its contents and strides are constant.
  EpiloguePrefetch prefetch;
  Memo memo;
};

// Result vectors run along the output channels (coordinate 1), so the result is best stored channels-last. With
// groups, the channel of lane 0 need not be a multiple of the lane count. An input that is channels-last is fastest,
// and much so for depthwise convolutions; a dense convolution loses little on any other layout.
void EmitConvolution(kernel::Builder& builder, const ConvolutionProblem& problem, const Machine& machine,
                     Epilogue epilogue);

}  // namespace dynamo::codegen::cpu
