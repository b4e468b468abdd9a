#include "oracle/ops/sizes.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "oracle/ops/test_case.h"

namespace dynamo::oracle::ops {
namespace {

// The lanes of each dtype and vector width, and the multiples of them that templates use for tiles and blocks.
constexpr std::int64_t kEdges[] = {4, 6, 8, 8, 12, 16, 16, 24, 32, 32, 48, 64, 64, 96, 128, 192, 256, 384, 512, 1024};

// Each dimension of `order`, from the last to the first, steps over the one before and a gap of up to `gap` elements.
Ints StridesInOrder(Random& random, IntSpan sizes, IntSpan order, int gap) {
  Ints strides(sizes.size());
  std::int64_t reach = 1;
  for (std::int64_t dim : std::views::reverse(order)) {
    strides[dim] = reach + (random.OneIn(2) ? random.Between(0, gap) : 0);
    reach = strides[dim] * std::max<std::int64_t>(sizes[dim], 1);
  }
  return strides;
}

}  // namespace

std::int64_t RandomSize(Random& random, std::int64_t limit) {
  if (random.OneIn(70)) return 0;
  if (limit <= 1 || random.OneIn(8)) return 1;
  if (random.OneIn(4)) return std::min<std::int64_t>(random.Between(2, 5), limit);
  const auto edges = std::ranges::lower_bound(kEdges, limit) - std::begin(kEdges);
  if (edges == 0 || random.OneIn(3)) return 2 + random.Below(limit - 1);
  return kEdges[random.Below(edges)] + random.Between(-1, 1);
}

Ints RandomSizes(Random& random, int rank, std::int64_t budget) {
  Ints sizes;
  for (int left = rank; left > 0; --left) {
    const double share = std::pow(static_cast<double>(budget), std::min(1.0, 1.6 / left));
    sizes.push_back(RandomSize(random, static_cast<std::int64_t>(share)));
    budget /= std::max<std::int64_t>(sizes.back(), 1);
  }
  // A large budget is there to be used.
  if (rank > 0 && budget > 1000) sizes.back() *= budget / random.Between(1, 3);
  random.Shuffle(sizes);
  return sizes;
}

Ints BroadcastSource(Random& random, Ints sizes) {
  if (random.OneIn(2)) sizes.erase(sizes.begin(), sizes.begin() + random.Below(std::ssize(sizes) + 1));
  for (std::int64_t& size : sizes) {
    if (random.OneIn(3)) size = 1;
  }
  return sizes;
}

Ints Regrouped(Random& random, IntSpan sizes) {
  Ints result;
  for (std::int64_t size : sizes) {
    const std::int64_t factor = random.OneIn(2) ? RandomDivisor(random, size) : size;
    if (!result.empty() && random.OneIn(2)) {
      result.back() *= factor;
    } else {
      result.push_back(factor);
    }
    if (factor != size) result.push_back(size / factor);
  }
  if (random.OneIn(4)) random.Shuffle(result);
  if (random.OneIn(6)) result.insert(result.begin() + random.Below(std::ssize(result) + 1), 1);
  return result;
}

std::int64_t RandomDivisor(Random& random, std::int64_t number) {
  if (number <= 1) return 1;
  std::int64_t divisor = 1 + random.Below(random.OneIn(2) ? number : std::min<std::int64_t>(number, 8));
  while (number % divisor != 0) --divisor;
  return random.OneIn(4) ? number / divisor : divisor;
}

Ints RandomStrides(Random& random, IntSpan sizes, bool may_repeat) {
  if (sizes.empty() || random.OneIn(3)) return RowMajorStrides(sizes);
  Ints order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  if (sizes.size() >= 3 && random.OneIn(3)) {
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  } else if (random.OneIn(2)) {
    random.Shuffle(order);
  }
  Ints strides = StridesInOrder(random, sizes, order, random.OneIn(3) ? 3 : 0);
  const int dim = random.Below(std::ssize(sizes));
  if ((may_repeat || sizes[dim] == 1) && random.OneIn(5)) strides[dim] = random.Pick({0, 0, 0, 1, 2, 7});
  return strides;
}

}  // namespace dynamo::oracle::ops
