// The gradients of attention. The weights are computed again, so the forward pass keeps only its operands.

#include "graph/aten/ops/attention.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "graph/aten/gradients/families.h"

namespace dynamo::graph::aten {
namespace {

// (gradient, query, key, value, output, logsumexp, dropout_p, is_causal, attn_mask, scale)
constexpr AttentionSignature kCpuKernel = {.query = 1, .dropout = 6, .causal = 7, .scale = 9, .mask = 8};
// (gradient, query, key, value, six more, dropout_p, is_causal, philox_seed, philox_offset, scale)
constexpr AttentionSignature kFlash = {.query = 1, .dropout = 10, .causal = 11, .scale = 14};
// (gradient, query, key, value, attn_bias, four more, dropout_p, grad_input_mask, is_causal, scale)
constexpr AttentionSignature kEfficient = {.query = 1, .dropout = 9, .causal = 11, .scale = 12, .mask = 4};
// (gradient, query, key, value, four more, attn_bias, four more, dropout_p, is_causal, scale)
constexpr AttentionSignature kCudnn = {.query = 1, .dropout = 13, .causal = 14, .scale = 15, .mask = 8};
constexpr int kQuery = 1;
constexpr int kKey = 2;
constexpr int kValue = 3;
constexpr int kWanted = 10;

// On a CPU, heads are taken in batches with about this many scores, which bounds the memory that those take.
constexpr std::int64_t kScoresPerBatch = 1 << 19;

// Of the gradients of the query, the key, the value and the mask.
bool IsWanted(const Args& args, const AttentionSignature& at, int k) {
  return &at == &kEfficient ? args.Ints(kWanted)[k] != 0 : k < 3;
}

template <const AttentionSignature& kAt>
Results AttentionRule(const Args& args) {
  Cover(args.Float(kAt.dropout) == 0, "weights are dropped");
  const Result all[] = {GradientOf<kQuery>(args).front(), GradientOf<kKey>(args).front(),
                        GradientOf<kValue>(args).front(), Contiguous(args.dtype(kQuery), kAt.ScoreSizes(args))};
  Results results;
  for (int k = 0; k < 4; ++k) {
    if (IsWanted(args, kAt, k)) results.push_back(all[k]);
  }
  return results;
}

Expr Times(Expr a, Expr b) { return a.Sibling(a.builder().Matmul(a.id(), b.id())); }
Expr Transposed(Expr a) { return a.Sibling(a.builder().Transpose(a.id(), 2, 3)); }

// For `count` of the heads of keys and values from `first` on. The query heads that share one count as more rows.
Values BatchGradients(const Site& site, const AttentionSignature& at, Size first, Size count) {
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
  const double scale = at.Scale(site);

  Expr scores = Times(query, Transposed(key)) * scale;
  if (site.Flag(at.causal)) {
    const Sizes here = Coordinates(scores.sizes());
    const Expr lead = site.Wrap(site.builder().Iota(Mod(here[2], query_sizes[2]) - here[3], scores.sizes()));
    scores = Where(lead >= 0, scores, -kInfinity);
  }
  if (at.HasMask(site)) scores = scores + heads(site.Wide(at.mask).Expand(at.ScoreSizes(site)), sharers);
  const Expr greatest = scores.Reduce(ReduceKind::kMax, {3});
  const Expr powers = Exp(scores - greatest);
  const Expr weights = Where(Eq(greatest, -kInfinity), 0, powers * (1 / powers.Sum({3})));

  const Expr of_weights = Times(gradient, Transposed(heads(site.Wide(kValue), 1)));
  const Expr of_scores = weights * (of_weights - (of_weights * weights).Sum({3}));
  const Expr of_products = of_scores * scale;
  return {Times(of_products, key).Reshape(With(query_sizes, 1, count * sharers)), Times(Transposed(of_products), query),
          Times(Transposed(weights), gradient), of_scores.Reshape(With(at.ScoreSizes(site), 1, count * sharers))};
}

template <const AttentionSignature& kAt>
Values Attention(const Site& site) {
  const std::int64_t heads = site.sizes(kKey)[1].constant();
  const std::int64_t scores = HintOf(Product(kAt.ScoreSizes(site)));
  std::int64_t batch = site.OnCuda() ? heads : std::clamp(kScoresPerBatch * heads / scores, std::int64_t{1}, heads);
  while (heads % batch != 0) --batch;
  std::vector<ValueIds> pieces(4);
  for (std::int64_t first = 0; first < heads; first += batch) {
    for (int k = 0; const Expr& gradient : BatchGradients(site, kAt, first, batch))
      pieces[k++].push_back(gradient.id());
  }
  Values values;
  for (int k = 0; k < 4; ++k) {
    if (IsWanted(site, kAt, k)) values.push_back(site.Wrap(site.builder().Concat(pieces[k], 1)));
  }
  return values;
}

constexpr OpRow kRows[] = {
    {"_scaled_dot_product_flash_attention_for_cpu_backward", AttentionRule<kCpuKernel>, Attention<kCpuKernel>},
    {"_scaled_dot_product_flash_attention_backward", AttentionRule<kFlash>, Attention<kFlash>},
    {"_scaled_dot_product_efficient_attention_backward", AttentionRule<kEfficient>, Attention<kEfficient>},
    {"_scaled_dot_product_cudnn_attention_backward", AttentionRule<kCudnn>, Attention<kCudnn>},
};

}  // namespace

std::span<const OpRow> AttentionGradientRows() { return kRows; }

}  // namespace dynamo::graph::aten
