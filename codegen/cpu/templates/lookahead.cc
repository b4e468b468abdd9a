#include "codegen/cpu/templates/lookahead.h"

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <utility>

#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {

using kernel::Value;
using kernel::Values;

// A tile's part is the same span of some neighbouring segments.
Values ForFetching(Value depth, int64_t steps, const std::optional<Lookahead>& ahead, Values initial,
                   absl::FunctionRef<Values(Value, const Values&)> round) {
  kernel::Builder& b = depth.builder();
  if (!ahead) return b.For(0, depth, steps, initial, round);

  Lookahead all = *ahead;
  if (all.stride == all.length) all.length *= std::exchange(all.segments, 1);
  const int64_t line = kCacheLineBytes / graph::ByteSize(all.data.dtype());
  const int64_t rounds = CeilDiv(all.tile_depth, steps);
  const auto segments_for = [&](int64_t spans) { return CeilDiv(all.segments, all.tiles / spans); };
  const auto advance_for = [&](int64_t spans) { return CeilDiv(all.length, spans * rounds); };
  // The fewest instructions, and then the most even pace.
  const int64_t spans = std::ranges::min(
      std::views::iota(int64_t{1}, std::min(all.tiles, CeilDiv(all.length, line)) + 1), {}, [&](int64_t n) {
        return std::pair(segments_for(n) * CeilDiv(advance_for(n), line), segments_for(n) * advance_for(n));
      });
  const int64_t segments = segments_for(spans);
  const int64_t advance = advance_for(spans);
  const int64_t lines = CeilDiv(advance, line);
  const Value segment = Min(all.which / spans * segments, all.segments - segments);

  initial.push_back(all.data + (segment * all.stride + all.which % spans * CeilDiv(all.length, spans)));
  Values results = b.For(0, depth, steps, initial, [&](Value k, const Values& carried) {
    const Value from = carried.back();
    // More than one for each step would fill the queue of misses.
    for (int64_t i = 0; i < std::min(segments * lines, steps); ++i) {
      b.Prefetch(from + (i / lines * all.stride + i % lines * line), 2);
    }
    const Value next = from + advance;
    Values after = round(k, {carried.begin(), carried.end() - 1});
    after.push_back(next);
    return after;
  });
  results.pop_back();
  return results;
}

}  // namespace dynamo::codegen::cpu
