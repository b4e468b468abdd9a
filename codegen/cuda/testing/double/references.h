// What cuDNN's operations compute, in the plainest way.
#pragma once

#include <cstdint>
#include <vector>

#include "codegen/cuda/testing/double/strided.h"

namespace dynamo::codegen::cuda::testing {

struct Window {
  std::vector<int64_t> stride;
  std::vector<int64_t> padding;
  std::vector<int64_t> dilation;
};

// Whether x [N, C, ...], w [O, C / groups, ...] and y [N, O, ...] fit each other and the window.
bool ConvolutionFits(const Strided& x, const Strided& w, const Strided& y, const Window& window);
// Writes y from x and w, or else w's gradient from x and y's.
void Convolve(const Strided& x, const Strided& w, const Strided& y, const Window& window, bool is_filter_gradient,
              bool as_tf32);

void Attend(const Strided& q, const Strided& k, const Strided& v, const Strided& out, double scale);

}  // namespace dynamo::codegen::cuda::testing
