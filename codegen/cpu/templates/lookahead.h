// Prefetching from inside the loops that multiply.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "codegen/kernel/builder.h"

namespace dynamo::codegen::cpu {

// Memory that will be read soon, and that a number of tiles share the job of fetching while they compute: `segments`
// runs of `length` elements, `stride` apart.
struct Lookahead {
  kernel::Value data;
  int64_t segments;
  int64_t length;
  graph::Size stride;
  int64_t tiles;        // How many take part.
  int64_t tile_depth;   // Their usual depth.
  kernel::Value which;  // The number of this one.
};

// Builder::For from 0 to `depth`, whose rounds each take `steps` along it and fetch a little of this tile's part of
// `ahead`, if there is one.
kernel::Values ForFetching(kernel::Value depth, int64_t steps, const std::optional<Lookahead>& ahead,
                           kernel::Values initial,
                           absl::FunctionRef<kernel::Values(kernel::Value k, const kernel::Values& carried)> round);

}  // namespace dynamo::codegen::cpu
