// The transpose of a convolution, which is also the gradient of its input, in terms of the primitives.

#pragma once

#include "graph/aten/row.h"

namespace dynamo::graph::aten {

// Whether TransposedConvolution() takes this window. It does unless strides are long and windows overlap.
bool CanTranspose(const op::Convolution& convolution, SizeSpan weight_sizes);

// Spreads `x`, which has the sizes of the convolution's result, over a tensor with the `sizes` of its input.
Expr TransposedConvolution(Expr x, Expr weight, const op::Convolution& convolution, SizeSpan sizes);

// Whether the windows of a convolution lie side by side from the input's corner on, and all channels are one group.
bool CutsPatches(const op::Convolution& convolution, SizeSpan weight_sizes);

// [N, C, spatial...] as a matrix with a row for each pixel.
Expr PixelRows(Expr images);

}  // namespace dynamo::graph::aten
