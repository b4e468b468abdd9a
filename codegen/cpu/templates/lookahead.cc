#include "codegen/cpu/templates/lookahead.h"

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <utility>

#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {

using kernel::Value;

Fetcher::Fetcher(Lookahead ahead, int64_t steps_per_round)
    : stride_(ahead.stride), line_(kCacheLineBytes / graph::ByteSize(ahead.data.dtype())), steps_(steps_per_round) {
  if (ahead.stride == ahead.length) ahead.length *= std::exchange(ahead.segments, 1);
  const int64_t rounds = CeilDiv(ahead.tile_depth, steps_per_round);
  const auto segments_for = [&](int64_t spans) { return CeilDiv(ahead.segments, ahead.tiles / spans); };
  const auto advance_for = [&](int64_t spans) { return CeilDiv(ahead.length, spans * rounds); };
  // The fewest instructions, and then the most even pace.
  const int64_t spans = std::ranges::min(
      std::views::iota(int64_t{1}, std::min(ahead.tiles, CeilDiv(ahead.length, line_)) + 1), {}, [&](int64_t n) {
        return std::pair(segments_for(n) * CeilDiv(advance_for(n), line_), segments_for(n) * advance_for(n));
      });
  segments_ = segments_for(spans);
  advance_ = advance_for(spans);
  const Value segment = Min(ahead.which / spans * segments_, ahead.segments - segments_);
  first_ = ahead.data + (segment * stride_ + ahead.which % spans * CeilDiv(ahead.length, spans));
}

Value Fetcher::Fetch(Value from) const {
  const int64_t lines = CeilDiv(advance_, line_);
  // More than one for each step would fill the queue of misses.
  for (int64_t i = 0; i < std::min(segments_ * lines, steps_); ++i) {
    from.builder().Prefetch(from + (i / lines * stride_ + i % lines * line_), 2);
  }
  return from + advance_;
}

}  // namespace dynamo::codegen::cpu
