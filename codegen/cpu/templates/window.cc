#include "codegen/cpu/templates/window.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {

std::optional<graph::Size> FlatStride(graph::SizeSpan sizes, graph::SizeSpan strides) {
  graph::Size stride = 1;
  graph::Size count = 1;
  for (size_t d = sizes.size(); d-- > 0;) {
    if (sizes[d] == 1) continue;
    if (count == 1) stride = strides[d];
    if (strides[d] != stride * count) return std::nullopt;
    count *= sizes[d];
  }
  return stride;
}

Axis FlatAxis(kernel::Builder& b, graph::SizeSpan sizes, graph::SizeSpan strides) {
  if (const std::optional<graph::Size> stride = FlatStride(sizes, strides)) return {*stride};
  if (!std::ranges::all_of(strides, &graph::Size::is_constant)) {
    const kernel::Value table = b.Scratch(graph::DType::kI64, graph::Product(sizes));
    b.For(0, graph::Product(sizes), 1,
          [&](kernel::Value i) { b.Store(table + i, Address(b.Index(0), Unflatten(i, sizes), strides)); });
    return {.table = table};
  }
  std::vector<int64_t> offsets = {0};
  for (size_t d = 0; d < sizes.size(); ++d) {
    std::vector<int64_t> finer;
    for (int64_t offset : offsets) {
      for (int64_t i = 0; i < sizes[d].constant(); ++i) finer.push_back(offset + i * strides[d].constant());
    }
    offsets = std::move(finer);
  }
  const bool narrow = std::ranges::max(offsets) <= std::numeric_limits<int32_t>::max();
  return {.table = b.Table(narrow ? graph::DType::kI32 : graph::DType::kI64, offsets)};
}

}  // namespace dynamo::codegen::cpu
