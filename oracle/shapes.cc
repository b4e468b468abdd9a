#include "oracle/shapes.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <vector>

#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"
#include "oracle/random.h"

namespace dynamo::oracle {

using graph::Dims;
using graph::DType;
using graph::Size;
using graph::Sizes;
using graph::SizeSpan;

DType RandomDType(Random& random, graph::DTypeSet allowed) {
  while (true) {
    const DType dtype = random.OneIn(2) ? DType::kF32 : random.PickFrom(graph::kComputableDTypes);
    if (Contains(allowed, dtype)) return dtype;
  }
}

int RandomExtent(Random& random, std::int64_t limit) {
  if (random.OneIn(150)) return 0;
  const int most = static_cast<int>(std::max<std::int64_t>(limit, 1));
  if (random.OneIn(3)) return random.Between(1, std::min(most, 7));
  if (random.OneIn(4)) return random.Between(1, most);
  std::vector<int> edges = {1};
  for (int edge : {4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 4096, 16384}) {
    if (edge <= most) edges.push_back(edge);
  }
  const int edge = random.PickFrom(edges);
  return std::clamp(edge + random.Pick({-1, 0, 0, 1}), 1, most);
}

Sizes RandomSizes(Random& random, int rank, std::int64_t budget) {
  Sizes sizes;
  for (int remaining = rank; remaining > 0; --remaining) {
    // Leave the other dimensions some room, but not an equal share. The last takes much of what is left.
    const auto limit = static_cast<std::int64_t>(std::pow(budget, 2.0 / (remaining + 1)));
    int extent = RandomExtent(random, limit);
    if (remaining == 1) extent = std::max(extent, RandomExtent(random, limit));
    sizes.push_back(extent);
    budget /= std::max(extent, 1);
  }
  if (random.OneIn(2)) random.Shuffle(sizes);
  return sizes;
}

Sizes RandomRegrouping(Random& random, SizeSpan sizes) {
  std::vector<std::int64_t> factors;
  for (Size size : sizes) {
    std::int64_t rest = size.constant();
    for (std::int64_t factor = 2; factor * factor <= rest; ++factor) {
      for (; rest % factor == 0; rest /= factor) factors.push_back(factor);
    }
    factors.push_back(rest);
  }
  // In their own order the factors split and merge dimensions; shuffled, they cut across them.
  if (random.OneIn(3)) random.Shuffle(factors);
  Sizes regrouped = {1};
  for (std::int64_t factor : factors) {
    if (regrouped.back() != 1 && regrouped.size() < 5 && random.OneIn(3)) regrouped.push_back(1);
    regrouped.back() *= factor;
  }
  return regrouped;
}

Dims RandomPermutation(Random& random, int rank) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  random.Shuffle(order);
  return order;
}

Dims RandomDims(Random& random, int rank) {
  if (random.OneIn(3)) return {rank - 1};
  Dims dims = RandomPermutation(random, rank);
  dims.resize(random.OneIn(2) ? 1 : random.Between(1, rank));
  std::ranges::sort(dims);
  return dims;
}

Sizes RandomStrides(Random& random, SizeSpan sizes) {
  Sizes strides = graph::ContiguousStrides(sizes);
  if (random.OneIn(2)) return strides;
  const bool gaps = random.OneIn(2);
  Dims inner_first = RandomPermutation(random, static_cast<int>(sizes.size()));
  if (gaps && random.OneIn(2)) std::sort(inner_first.rbegin(), inner_first.rend());
  Size stride = gaps ? random.Pick({1, 1, 1, 2, 3}) : 1;
  for (int dim : inner_first) {
    strides[dim] = stride;
    stride = (stride * Max(sizes[dim], 1)) + (gaps ? random.Pick({0, 0, 1, 5}) : 0);
  }
  return strides;
}

Sizes RandomOverlappingStrides(Random& random, SizeSpan sizes) {
  Sizes strides = RandomStrides(random, sizes);
  if (!strides.empty()) strides[random.Below(std::ssize(strides))] = random.Pick({0, 0, 1, 2});
  return strides;
}

}  // namespace dynamo::oracle
