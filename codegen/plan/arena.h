// Packs buffers into one block of memory, so that those whose lives do not meet can share bytes.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"

namespace dynamo::codegen {

inline constexpr int64_t kArenaAlignment = 64;
// More than any allocation can have, and little enough to be added up.
inline constexpr int64_t kTooManyBytes = int64_t{1} << 48;

// A buffer is live from launch `first` to launch `last`, both included.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct ArenaLayout {
  std::vector<int64_t> offsets;  // One for each buffer; multiples of kArenaAlignment.
  int64_t bytes = 0;
};

// Gives each buffer, as it is born, the smallest hole that holds it. That keeps the arena small, and so in cache.
// Takes O(n log n) time.
ArenaLayout LayOutArena(absl::Span<const Lifetime> buffers);

}  // namespace dynamo::codegen
