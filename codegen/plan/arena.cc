#include "codegen/plan/arena.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

namespace dynamo::codegen {
namespace {

// The free ranges of a block that grows at its end.
class Holes {
 public:
  int64_t end() const { return end_; }

  int64_t Take(int64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      Remove(offset, size);
      if (size > bytes) Add(offset + bytes, size - bytes);
      return offset;
    }
    int64_t offset = end_;
    if (!by_offset_.empty()) {
      if (const auto [last, size] = *by_offset_.rbegin(); last + size == end_) {
        Remove(last, size);
        offset = last;
      }
    }
    end_ = offset + bytes;
    return offset;
  }

  void Release(int64_t offset, int64_t bytes) {
    if (const auto after = by_offset_.find(offset + bytes); after != by_offset_.end()) {
      bytes += after->second;
      Remove(after->first, after->second);
    }
    if (const auto next = by_offset_.lower_bound(offset); next != by_offset_.begin()) {
      if (const auto [before, size] = *std::prev(next); before + size == offset) {
        Remove(before, size);
        offset = before;
        bytes += size;
      }
    }
    Add(offset, bytes);
  }

 private:
  void Add(int64_t offset, int64_t size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }
  void Remove(int64_t offset, int64_t size) {
    by_offset_.erase(offset);
    by_size_.erase({size, offset});
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_ = 0;
};

int64_t PaddedBytes(const Lifetime& buffer) {
  return (std::max<int64_t>(buffer.bytes, 1) + kArenaAlignment - 1) / kArenaAlignment * kArenaAlignment;
}

}  // namespace

ArenaLayout LayOutArena(absl::Span<const Lifetime> buffers) {
  std::vector<size_t> births(buffers.size());
  std::iota(births.begin(), births.end(), 0);
  std::vector<size_t> deaths = births;
  std::ranges::sort(births, {}, [&](size_t i) { return std::tuple(buffers[i].first, -buffers[i].bytes, i); });
  std::ranges::sort(deaths, {}, [&](size_t i) { return buffers[i].last; });

  std::vector<int64_t> offsets(buffers.size());
  Holes holes;
  auto dead = deaths.begin();
  for (size_t born : births) {
    for (; buffers[*dead].last < buffers[born].first; ++dead)
      holes.Release(offsets[*dead], PaddedBytes(buffers[*dead]));
    offsets[born] = holes.Take(PaddedBytes(buffers[born]));
  }
  return {std::move(offsets), holes.end()};
}

}  // namespace dynamo::codegen
