#include "codegen/cpu/templates/window.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

namespace dynamo::codegen::cpu {

std::optional<int64_t> FlatStride(absl::Span<const int64_t> sizes, absl::Span<const int64_t> strides) {
  int64_t stride = 1;
  int64_t count = 1;
  for (size_t d = sizes.size(); d-- > 0;) {
    if (sizes[d] == 1) continue;
    if (count == 1) stride = strides[d];
    if (strides[d] != stride * count) return std::nullopt;
    count *= sizes[d];
  }
  return stride;
}

Axis FlatAxis(kernel::Builder& b, absl::Span<const int64_t> sizes, absl::Span<const int64_t> strides) {
  if (const std::optional<int64_t> stride = FlatStride(sizes, strides)) return {*stride};
  std::vector<int64_t> offsets = {0};
  for (size_t d = 0; d < sizes.size(); ++d) {
    std::vector<int64_t> finer;
    for (int64_t offset : offsets) {
      for (int64_t i = 0; i < sizes[d]; ++i) finer.push_back(offset + i * strides[d]);
    }
    offsets = std::move(finer);
  }
  const bool narrow = std::ranges::max(offsets) <= std::numeric_limits<int32_t>::max();
  return {.table = b.Table(narrow ? graph::DType::kI32 : graph::DType::kI64, offsets)};
}

}  // namespace dynamo::codegen::cpu
