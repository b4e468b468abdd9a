// Prefetching from inside the loops that multiply.
#pragma once

#include <cstdint>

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

// One tile's part of a lookahead: the same span of some neighbouring segments, a little of which it fetches in each
// round of its loop.
class Fetcher {
 public:
  // A round takes `steps_per_round` along the depth.
  Fetcher(Lookahead ahead, int64_t steps_per_round);

  kernel::Value first() const { return first_; }
  // Emits one round's prefetches, and returns where the next round starts.
  kernel::Value Fetch(kernel::Value from) const;

 private:
  graph::Size stride_;
  int64_t line_;
  int64_t steps_;
  int64_t segments_;
  int64_t advance_;
  kernel::Value first_;
};

}  // namespace dynamo::codegen::cpu
