// The elements that one result of a convolution sums over, as the depth axis of a matrix product.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "codegen/cpu/templates/panel.h"

namespace dynamo::codegen::cpu {

// The stride between consecutive elements of a strided array in row-major order, if it is always the same.
std::optional<graph::Size> FlatStride(graph::SizeSpan sizes, graph::SizeSpan strides);

// The axis that visits those elements in that order: a stride if there is one, and otherwise a table, which
// the kernel fills here if a stride is symbolic.
Axis FlatAxis(kernel::Builder& b, graph::SizeSpan sizes, graph::SizeSpan strides);

}  // namespace dynamo::codegen::cpu
