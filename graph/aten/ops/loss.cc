// Loss functions.

#include "graph/aten/ops/families.h"
#include "graph/aten/ops/subscript.h"

namespace dynamo::graph::aten {
namespace {

// The numbers of `at::Reduction`.
enum class Reduction : std::uint8_t { kNone = 0, kMean = 1, kSum = 2 };

Reduction ReadReduction(const Args& args, int i) {
  Cover(args.Int(i) >= 0 && args.Int(i) <= 2, "unknown reduction");
  return static_cast<Reduction>(args.Int(i));
}

// (input, target, weights..., reduction, ...) for a loss per element.
template <int kReduction>
Results ElementLossRule(const Args& args) {
  const DType dtype = args.RequireType(0, kAnyFloat);
  Cover(args.dtype(1) == dtype && args.sizes(1) == args.sizes(0), "the target differs from the input");
  for (int i = 2; i < kReduction; ++i) {
    Cover(!args.Has(i) || (args.dtype(i) == dtype && ExpandsTo(args.sizes(i), args.sizes(0))), "an unusual weight");
  }
  if (ReadReduction(args, kReduction) != Reduction::kNone) return {Contiguous(dtype, {})};
  Cover(args.layout(0).strides == ContiguousStrides(args.sizes(0)) && args.layout(1).strides == args.layout(0).strides,
        "each loss lays its result out in its own way");
  return {Contiguous(dtype, args.sizes(0))};
}

Values Reduced(const Site& site, int reduction, Expr losses) {
  const Dims all = DimRange(0, losses.rank());
  if (ReadReduction(site, reduction) == Reduction::kNone) return {losses};
  return {ReadReduction(site, reduction) == Reduction::kMean ? losses.Mean(all) : losses.Sum(all)};
}

Expr Error(const Site& site) { return site.Wide(0) - site.Wide(1); }

Values Mse(const Site& site) { return Reduced(site, 2, Error(site) * Error(site)); }

Results SmoothL1Rule(const Args& args) {
  Require(args.Float(3) >= 0, "beta is negative");
  return ElementLossRule<2>(args);
}

Values SmoothL1(const Site& site) {
  const double beta = site.Float(3);
  const Expr distance = Abs(Error(site));
  return Reduced(site, 2, Where(distance < beta, 0.5 * distance * distance / beta, distance - 0.5 * beta));
}

Results HuberRule(const Args& args) {
  Require(args.Float(3) > 0, "delta is not positive");
  return ElementLossRule<2>(args);
}

Values Huber(const Site& site) {
  const double delta = site.Float(3);
  const Expr distance = Abs(Error(site));
  return Reduced(site, 2, Where(distance < delta, 0.5 * distance * distance, delta * (distance - 0.5 * delta)));
}

// Eager stores each step, so in f16 the exponential overflows early.
Values SoftMargin(const Site& site) {
  const auto stored = [&](Expr step) { return step.To(site.result_dtype()).Wide(); };
  return Reduced(site, 2, stored(Log1p(stored(Exp(stored(-site.Wide(0) * site.Wide(1)))))));
}

Expr Weighted(const Site& site, Expr losses) { return site.Has(2) ? losses * site.Wide(2) : losses; }

Values BinaryCrossEntropy(const Site& site) {
  constexpr int kLeastLogarithm = -100;
  const Expr p = site.Wide(0);
  const Expr target = site.Wide(1);
  Check((p >= 0) & (p <= 1) & (target >= 0) & (target <= 1));
  const Expr losses = (target - 1) * AtLeast(Log1p(-p), kLeastLogarithm) - target * AtLeast(Log(p), kLeastLogarithm);
  return Reduced(site, 3, Weighted(site, losses));
}

Values BinaryCrossEntropyWithLogits(const Site& site) {
  const Expr logits = site.Wide(0);
  const Expr target = site.Wide(1);
  Expr log_p = LogSigmoid(logits);
  if (site.Has(3)) log_p = log_p * ((site.Wide(3) - 1) * target + 1);
  return Reduced(site, 4, Weighted(site, (1 - target) * logits - log_p));
}

// (input [N, C, ...] or [C], target [N, ...], weight, reduction, ignore_index) -> (loss, total weight)
template <bool kImages>
Results NllRule(const Args& args) {
  const Sizes& input = args.sizes(0);
  Require(kImages ? input.size() == 4 : input.size() == 1 || input.size() == 2, "the input has the wrong rank");
  const int classes = input.size() == 1 ? 0 : 1;
  Cover(args.layout(0).elements() > 0 && args.dtype(1) == DType::kI64 &&
            args.sizes(1) == Selected(args.layout(0), classes, 0).sizes,
        "an unusual target");
  args.RequireType(0, kAnyFloat);
  const DType dtype = args.RequireSameType({2});
  Require(!args.Has(2) || args.sizes(2) == Sizes{input[classes]}, "there is not one weight per class");
  return {Contiguous(dtype, ReadReduction(args, 3) == Reduction::kNone ? args.sizes(1) : Sizes{}),
          Contiguous(dtype, {})};
}

Values Nll(const Site& site) {
  const int classes = site.rank(0) == 1 ? 0 : 1;
  const Expr given = site.Read(1).Reshape(With(site.sizes(0), classes, 1));
  const Expr ignored = Eq(given, site.Number(4));
  const Expr target = Where(ignored, 0, given);
  Expr losses = -Gather(site.Wide(0), PerElement(site.sizes(0), classes, target));
  Expr weights = site.Constant(1, losses.dtype());
  if (site.Has(2)) {
    weights = Gather(site.Wide(2), AlongDim(site.sizes(2), 0, target));
    losses = losses * weights;
  }
  losses = Where(ignored, 0, losses);
  const Reduction reduction = ReadReduction(site, 3);
  if (reduction == Reduction::kNone && classes == 1) return {losses, site.Constant(0, losses.dtype())};
  const Dims all = DimRange(0, losses.rank());
  const Expr total_weight = Where(ignored, 0, weights).Sum(all);
  return {reduction == Reduction::kMean ? losses.Sum(all) / total_weight : losses.Sum(all), total_weight};
}

constexpr OpRow kRows[] = {
    {"mse_loss", ElementLossRule<2>, Mse},
    {"smooth_l1_loss", SmoothL1Rule, SmoothL1},
    {"huber_loss", HuberRule, Huber},
    {"soft_margin_loss", ElementLossRule<2>, SoftMargin},
    {"binary_cross_entropy", ElementLossRule<3>, BinaryCrossEntropy},
    {"binary_cross_entropy_with_logits", ElementLossRule<4>, BinaryCrossEntropyWithLogits},
    {"nll_loss_forward", NllRule<false>, Nll},
    {"nll_loss2d_forward", NllRule<true>, Nll},
};

}  // namespace

std::span<const OpRow> LossRows() { return kRows; }

}  // namespace dynamo::graph::aten
