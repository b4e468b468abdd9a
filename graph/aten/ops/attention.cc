#include "graph/aten/ops/attention.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include "graph/aten/ops/families.h"
#include "graph/size_context.h"

namespace dynamo::graph::aten {
namespace {

// (query, key, value, dropout_p, is_causal, attn_mask, scale) -> (output, logsumexp)
constexpr AttentionSignature kCpuKernel = {.dropout = 3, .causal = 4, .scale = 6, .mask = 5};
// CUDA's return an output, and then what only their gradients read. The rows leave that out.
// (query, key, value, dropout_p, is_causal, return_debug_mask, scale)
constexpr AttentionSignature kFlash = {.dropout = 3, .causal = 4, .scale = 6};
// (query, key, value, attn_bias, compute_log_sumexp, dropout_p, is_causal, scale)
constexpr AttentionSignature kEfficient = {.dropout = 5, .causal = 6, .scale = 7, .mask = 3};
// (query, key, value, attn_bias, compute_log_sumexp, dropout_p, is_causal, return_debug_mask, scale)
constexpr AttentionSignature kCudnn = {.dropout = 5, .causal = 6, .scale = 8, .mask = 3};
constexpr int kForGradient = 4;

// On a GPU, generated attention keeps its scores in memory. With more of them, PyTorch's fused kernels are faster.
constexpr std::int64_t kMostScoresOnCuda = 1 << 21;

DType RequireOperands(const Args& args, const AttentionSignature& at) {
  for (int i : {0, 1, 2}) {
    Require(args.rank(i) == 4, "expected four dimensions");
    Cover(args.layout(i).elements() > 0 && (args.layout(i).strides[3] == 1 || args.sizes(i)[3] == 1),
          "a tensor is empty or has strided features");
  }
  args.RequireType(0, kAnyFloat);
  const DType dtype = args.RequireSameType({1, 2});
  const Sizes& query = args.sizes(0);
  const Sizes& key = args.sizes(1);
  Require(Part(key, 0, 3) == Part(args.sizes(2), 0, 3) && key[0] == query[0] && key[3] == query[3] &&
              Mod(query[1], key[1]) == 0,
          "the query, key and value do not match");
  if (at.HasMask(args)) {
    Require(args.dtype(at.mask) == dtype || args.dtype(at.mask) == ComputeType(dtype), "the mask has another dtype");
    const int rank = args.rank(at.mask);
    Require((rank == 2 || rank == 4 || args.OnCuda()) && ExpandsTo(args.sizes(at.mask), at.ScoreSizes(args)),
            "the mask does not broadcast to the scores");
  }
  return dtype;
}

Results CpuRule(const Args& args) {
  const DType dtype = RequireOperands(args, kCpuKernel);
  Require(!args.OnCuda() && args.Float(kCpuKernel.dropout) == 0 && args.sizes(2) == args.sizes(1),
          "the query, key and value do not match");
  return {Fresh(dtype, Preserved(args.layout(0))),
          Fresh(ComputeType(dtype), InOrder(Part(args.sizes(0), 0, 3), {0, 2, 1}))};
}

template <const AttentionSignature& kAt>
bool RunsAlone(const Args& args) {
  const bool is_causal = args.Flag(kAt.causal);
  if (args.Float(kAt.dropout) != 0 || (is_causal && static_cast<float>(kAt.Scale(args)) <= 0)) return true;
  // This is what the CUDA back end gives to cuDNN.
  const Size features = args.sizes(0)[3];
  if (&kAt == &kCudnn && !args.Flag(kForGradient) && !is_causal && !kAt.HasMask(args) && features == args.sizes(2)[3] &&
      ProvablyLessEqual(features, 128))
    return false;
  return !Holds(LessEqual(Product(kAt.ScoreSizes(args)), kMostScoresOnCuda));
}

template <const AttentionSignature& kAt>
Results CudaRule(const Args& args) {
  Require(args.OnCuda(), "the op has no kernel for the CPU");
  const DType dtype = RequireOperands(args, kAt);
  Cover(&kAt != &kFlash || !args.Flag(kAt.causal) || args.sizes(0)[2] == args.sizes(1)[2],
        "the causal mask ends at the last key");
  RunsAlone<kAt>(args);  // So that the answer becomes a guard.
  const Sizes sizes = With(args.sizes(0), 3, args.sizes(2)[3]);
  if (&kAt == &kEfficient) return {Fresh(dtype, InOrder(sizes, {0, 2, 1, 3}))};
  if (sizes == args.sizes(0)) return {Fresh(dtype, Preserved(args.layout(0)))};
  return {Fresh(dtype, InOrder(sizes, args.layout(0).strides[1] < args.layout(0).strides[2] ? Dims{0, 2, 1, 3}
                                                                                            : Dims{0, 1, 2, 3}))};
}

template <const AttentionSignature& kAt>
Effects Drops(const Args& args) {
  return {.random = args.Float(kAt.dropout) != 0};
}

// Only the gradient uses this, so it is usually dead.
Expr AttentionLogSumExp(const Site& site, double scale) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Sizes& query = site.sizes(0);
  const Sizes& key = site.sizes(1);
  const Sizes transposed = {query[0], query[1], key[3], key[2]};
  const Sizes at = Coordinates(transposed);
  const Expr keys =
      site.Wide(1).Reindex(transposed, {at[0], FloorDiv(at[1], FloorDiv(query[1], key[1])), at[3], at[2]});
  Expr scores = site.Wrap(site.builder().Matmul(site.Wide(0).id(), keys.id())) * scale;
  if (site.Flag(kCpuKernel.causal)) {
    scores = Where(site.Positions(scores.sizes(), 3) <= site.Positions(scores.sizes(), 2), scores, -kInfinity);
  }
  if (site.Has(kCpuKernel.mask)) scores = scores + site.Wide(kCpuKernel.mask);
  const Expr total = LogSumExp(scores, {3});
  return Where(Eq(total, -kInfinity), 0, total);
}

// Whether each run of `run` heads of `x` is one head repeated.
bool RepeatsHeads(Expr x, Size run) {
  const auto* view = x.builder().graph().producer(x.id()).As<op::Reindex>();
  if (view == nullptr || Mod(x.size(1), run) != 0) return false;
  Sizes first_of_run = Coordinates(x.sizes());
  first_of_run[1] = FloorDiv(first_of_run[1], run) * run;
  return SubstituteCoordinates(view->coordinates, first_of_run) == view->coordinates;
}

template <const AttentionSignature& kAt>
Values Attention(const Site& site) {
  const double scale = kAt.Scale(site);
  Cover(!site.Flag(kAt.causal) || static_cast<float>(scale) > 0, "eager scales the causal mask too");
  std::optional<ValueId> mask;
  if (kAt.HasMask(site)) mask = site.Wide(kAt.mask).Expand(kAt.ScoreSizes(site)).id();
  // Models with grouped queries often repeat keys and values themselves. The primitive can share them without a copy.
  const Size heads = site.sizes(1)[1];
  Size run = heads;
  while (run > 1 && !(RepeatsHeads(site.Read(1), run) && RepeatsHeads(site.Read(2), run))) run -= 1;
  Builder& builder = site.builder();
  const auto shared = [&](int i) {
    return site.Wrap(builder.Slice(site.Read(i).id(), 1, 0, FloorDiv(heads, run), run)).Wide().id();
  };
  const ValueId query = site.Wide(0).id();
  const ValueId key = shared(1);
  const Expr output = site.Wrap(builder.Attention(query, key, shared(2), mask, {scale, site.Flag(kAt.causal)}));
  return &kAt == &kCpuKernel ? Values{output, AttentionLogSumExp(site, scale)} : Values{output};
}

template <const AttentionSignature& kAt>
constexpr OpRow CudaRow(std::string_view name) {
  return {.names = name,
          .rule = CudaRule<kAt>,
          .body = Attention<kAt>,
          .effects = Drops<kAt>,
          .runs_alone = RunsAlone<kAt>};
}

constexpr OpRow kRows[] = {
    {"_scaled_dot_product_flash_attention_for_cpu", CpuRule, Attention<kCpuKernel>},
    CudaRow<kFlash>("_scaled_dot_product_flash_attention"),
    CudaRow<kEfficient>("_scaled_dot_product_efficient_attention"),
    CudaRow<kCudnn>("_scaled_dot_product_cudnn_attention"),
};

}  // namespace

double AttentionSignature::Scale(const Args& args) const {
  return args.Has(scale) ? args.Float(scale) : 1 / std::sqrt(static_cast<double>(args.sizes(query)[3].constant()));
}

std::span<const OpRow> AttentionRows() { return kRows; }

}  // namespace dynamo::graph::aten
