// The gradients of attention. The weights are computed again, so the forward pass keeps only its operands.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "graph/aten/gradients/families.h"

namespace dynamo::graph::aten {
namespace {

// (gradient, query, key, value, output, logsumexp, dropout_p, is_causal, attn_mask, scale)
constexpr int kQuery = 1;
constexpr int kKey = 2;
constexpr int kValue = 3;
constexpr int kCausal = 7;
constexpr int kMask = 8;
constexpr int kScale = 9;

// Heads are taken in batches with about this many scores, which bounds the memory that those take.
constexpr std::int64_t kScoresPerBatch = 1 << 19;

Results AttentionRule(const Args& args) {
  Cover(args.Float(6) == 0, "weights are dropped");
  return {GradientOf<kQuery>(args).front(), GradientOf<kKey>(args).front(), GradientOf<kValue>(args).front()};
}

Expr Times(Expr a, Expr b) { return a.Sibling(a.builder().Matmul(a.id(), b.id())); }
Expr Transposed(Expr a) { return a.Sibling(a.builder().Transpose(a.id(), 2, 3)); }

// For `count` of the heads of keys and values from `first` on. The query heads that share one count as more rows.
std::array<Expr, 3> BatchGradients(const Site& site, Size first, Size count) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Sizes& query_sizes = site.sizes(kQuery);
  const Size sharers = FloorDiv(query_sizes[1], site.sizes(kKey)[1]);
  const auto heads = [&](Expr x, Size each) {
    const Expr some = site.Wrap(site.builder().Slice(x.id(), 1, first * each, count * each));
    return some.Reshape({x.size(0), count, each * x.size(2), x.size(3)});
  };
  const Expr query = heads(site.Wide(kQuery), sharers);
  const Expr key = heads(site.Wide(kKey), 1);
  const Expr gradient = heads(site.Wide(0), sharers);
  const double scale =
      site.Has(kScale) ? site.Float(kScale) : 1 / std::sqrt(static_cast<double>(query_sizes[3].constant()));

  Expr scores = Times(query, Transposed(key)) * scale;
  if (site.Flag(kCausal)) {
    const Sizes here = Coordinates(scores.sizes());
    const Expr lead = site.Wrap(site.builder().Iota(Mod(here[2], query_sizes[2]) - here[3], scores.sizes()));
    scores = Where(lead >= 0, scores, -kInfinity);
  }
  if (site.Has(kMask)) scores = scores + heads(site.Wide(kMask).Expand(With(query_sizes, 3, key.size(2))), sharers);
  const Expr greatest = scores.Reduce(ReduceKind::kMax, {3});
  const Expr powers = Exp(scores - greatest);
  const Expr weights = Where(Eq(greatest, -kInfinity), 0, powers * (1 / powers.Sum({3})));

  const Expr of_weights = Times(gradient, Transposed(heads(site.Wide(kValue), 1)));
  const Expr of_products = weights * (of_weights - (of_weights * weights).Sum({3})) * scale;
  return {Times(of_products, key).Reshape(With(query_sizes, 1, count * sharers)), Times(Transposed(of_products), query),
          Times(Transposed(weights), gradient)};
}

Values Attention(const Site& site) {
  const std::int64_t heads = site.sizes(kKey)[1].constant();
  const std::int64_t scores = HintOf(Product(Part(site.sizes(kQuery), 0, 3)) * site.sizes(kKey)[2]);
  std::int64_t batch = std::clamp(kScoresPerBatch * heads / scores, std::int64_t{1}, heads);
  while (heads % batch != 0) --batch;
  std::array<ValueIds, 3> pieces;
  for (std::int64_t first = 0; first < heads; first += batch) {
    for (int k = 0; const Expr& gradient : BatchGradients(site, first, batch)) pieces[k++].push_back(gradient.id());
  }
  Values values;
  for (const ValueIds& each : pieces) values.push_back(site.Wrap(site.builder().Concat(each, 1)));
  return values;
}

constexpr OpRow kRows[] = {{"_scaled_dot_product_flash_attention_for_cpu_backward", AttentionRule, Attention}};

}  // namespace

std::span<const OpRow> AttentionGradientRows() { return kRows; }

}  // namespace dynamo::graph::aten
