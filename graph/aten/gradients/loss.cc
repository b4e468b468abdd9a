// The gradients of loss functions. The arguments start with (gradient, input, target).

#include "graph/aten/gradients/families.h"

namespace dynamo::graph::aten {
namespace {

// The numbers of `at::Reduction`.
constexpr int kNone = 0;
constexpr int kMean = 1;

Results ElementLossRule(const Args& args) {
  Cover(args.sizes(2) == args.sizes(1) && args.dtype(2) == args.dtype(1), "the target differs from the input");
  return GradientOf<1>(args);
}

// `slope` is that of each element's loss.
Values Chained(const Site& site, int reduction, Expr slope) {
  const Expr gradient = site.Wide(0);
  return {slope * (site.Int(reduction) == kMean ? gradient / site.layout(1).elements() : gradient)};
}

Expr Error(const Site& site) { return site.Wide(1) - site.Wide(2); }

Values Mse(const Site& site) { return Chained(site, 3, 2 * Error(site)); }

Results SmoothL1Rule(const Args& args) {
  Cover(args.Float(4) > 0, "eager's kernels disagree at the kink");
  return ElementLossRule(args);
}

Values SmoothL1(const Site& site) { return Chained(site, 3, AtMost(AtLeast(Error(site) / site.Float(4), -1), 1)); }

Values Huber(const Site& site) { return Chained(site, 3, AtMost(AtLeast(Error(site), -site.Float(4)), site.Float(4))); }

Values BinaryCrossEntropy(const Site& site) {
  const Expr p = site.Wide(1);
  const Expr slope = Error(site) / AtLeast((1 - p) * p, static_cast<double>(1e-12F));
  return Chained(site, 4, site.Has(3) ? slope * site.Wide(3) : slope);
}

// (gradient, input, target, weight, reduction, ignore_index, total_weight)
Results NllRule(const Args& args) {
  const int classes = args.rank(1) == 1 ? 0 : 1;
  Cover(args.dtype(2) == DType::kI64 && args.sizes(2) == Selected(args.layout(1), classes, 0).sizes,
        "an unusual target");
  Cover(args.rank(1) <= 2 || IsContiguous(Preserved(args.layout(1))), "eager refuses to lay out the gradient");
  return GradientOf<1>(args);
}

Values Nll(const Site& site) {
  const int classes = site.rank(1) == 1 ? 0 : 1;
  const Sizes per_sample = With(site.sizes(1), classes, 1);
  const Expr target = site.Read(2).Reshape(per_sample);
  const Expr counts = Ne(target, site.Number(5));
  Expr gradient = -site.Wide(0);
  if (site.Int(4) == kNone) gradient = gradient.Reshape(per_sample);
  if (site.Int(4) == kMean) gradient = gradient / site.Wide(6);
  if (site.Has(3)) gradient = gradient * site.Wide(3).Along(classes, site.rank(1));
  return {Where(Eq(site.Positions(site.sizes(1), classes), Where(counts, target, -1)), gradient, 0)};
}

constexpr OpRow kRows[] = {
    {"mse_loss_backward", ElementLossRule, Mse},
    {"smooth_l1_loss_backward", SmoothL1Rule, SmoothL1},
    {"huber_loss_backward", ElementLossRule, Huber},
    {"binary_cross_entropy_backward", ElementLossRule, BinaryCrossEntropy},
    {"nll_loss_backward nll_loss2d_backward", NllRule, Nll},
};

}  // namespace

std::span<const OpRow> LossGradientRows() { return kRows; }

}  // namespace dynamo::graph::aten
