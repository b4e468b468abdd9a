// The work that is left to cuBLASLt and cuDNN. Each call has one result.
#pragma once

#include <array>
#include <cstdint>
#include <variant>

#include "graph/graph.h"

namespace dynamo::codegen::cuda {

// Opaque calls of a graph have smaller ids. This plus k names library call number k.
inline constexpr int64_t kFirstLibraryCall = int64_t{1} << 62;

// (a [B, M, K], b [B, K, N], optional bias [N]) -> [B, M, N]. The rows or the columns of each factor are contiguous.
// Factors of f16 or bf16 are summed in f32, and give that or their own type.
struct Product {
  // Whether each factor is given with its last two dimensions swapped.
  std::array<bool, 2> is_transposed = {};
};

// As graph::op::Convolution, with two or three spatial dimensions, and in any float type.
struct Convolution {
  graph::op::Convolution attributes;
  // The window is so large that the same sums are better stated as the gradient of a filter. The first two dimensions
  // of each tensor are then swapped, as are the stride and the dilation.
  bool is_filter_gradient = false;
};

// As graph::op::Attention in f16 or bf16, with no mask.
struct Attention {
  double scale = 1;
};

using LibraryCall = std::variant<Product, Convolution, Attention>;

}  // namespace dynamo::codegen::cuda
