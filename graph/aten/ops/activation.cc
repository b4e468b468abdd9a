// The elementwise activations of torch.nn.functional.

#include <cmath>
#include <numbers>

#include "graph/aten/ops/families.h"

namespace dynamo::graph::aten {
namespace {

using enum TypeRule;

void CheckGelu(const Args& args, DType /*common*/) {
  Require(args.Text(1) == "none" || args.Text(1) == "tanh", "unknown approximation");
}

Expr Gelu(const In& x) {
  if (x.site.Text(1) == "none") return x.a * 0.5 * (1 + Apply(ScalarOp::kErf, x.a * (std::numbers::sqrt2 / 2)));
  // (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
  constexpr double kSlope = -2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x.a / (1 + Exp(x.a * (kSlope + kSlope * 0.044715 * (x.a * x.a))));
}

Expr Relu6OfShifted(Expr a) { return AtMost(AtLeast(a + 3, 0), 6); }

void CheckPrelu(const Args& args, DType /*common*/) {
  args.RequireSameType({1});
  Require(ExpandsTo(args.sizes(1), args.sizes(0)), "the slopes do not broadcast to the tensor");
}

Expr Elu(Expr a, double alpha, double scale, double input_scale) {
  const Expr negative = Apply(ScalarOp::kExpm1, Scaled(a, Scalar::FromDouble(input_scale))) * (alpha * scale);
  return Where(a < 0, negative, Scaled(a, Scalar::FromDouble(scale)));
}

void CheckCelu(const Args& args, DType common) {
  Require(args.Float(1) != 0, "alpha is zero");
  ParametersFit(args, common);
  RequireFits(Scalar::FromDouble(1 / args.Float(1)), common);
}

void CheckHardtanh(const Args& args, DType common) {
  Require(common != DType::kU8 || (args.Float(1) >= 0 && args.Float(2) >= 0), "a bound is negative for bytes");
  Cover(!std::isnan(args.Float(1)) && !std::isnan(args.Float(2)), "a bound is NaN");
  ParametersFit(args, common);
}

void CheckSoftshrink(const Args& args, DType common) {
  Require(args.Float(1) >= 0 && std::isfinite(args.Float(1)), "lambda is out of range");
  ParametersFit(args, common);
}

Expr Softshrink(const In& x) {
  const double lambda = x.site.Float(1);
  return Where(x.a > lambda, x.a - lambda, Where(x.a < -lambda, x.a + lambda, x.a * 0));
}

Expr Softplus(const In& x) {
  const Scalar beta = x.site.Number(1);
  const Expr scaled = Scaled(x.a, beta);
  return Where(scaled > x.site.Number(2), x.a, Log1p(Exp(scaled)) / beta);
}

// A parameter as a kernel that works in the tensor's own type sees it.
Scalar Rounded(const In& x, int i) { return x.site.Number(i).CastTo(x.site.result_dtype()); }

constexpr PointwiseRow kRows[] = {
    {"relu", 1, kCommon, kNumbers, [](const In& x) { return AtLeast(x.a, 0); }},
    {"gelu", 1, kCommon, kAnyFloat, Gelu, CheckGelu},
    {"silu", 1, kCommon, kAnyFloat, [](const In& x) { return x.a / (1 + Exp(-x.a)); }},
    {"mish", 1, kCommon, kAnyFloat, [](const In& x) { return x.a * Tanh(Log1p(Exp(x.a))); }},
    {"hardsigmoid", 1, kCommon, kAnyFloat, [](const In& x) { return Relu6OfShifted(x.a) / 6; }},
    {"hardswish", 1, kCommon, kAnyFloat, [](const In& x) { return x.a * Relu6OfShifted(x.a) / 6; }},
    {"hardtanh", 1, kCommon, kNumbers, [](const In& x) { return AtMost(AtLeast(x.a, Rounded(x, 1)), Rounded(x, 2)); },
     CheckHardtanh, FollowSelf},
    {"leaky_relu", 1, kCommon, kAnyFloat, [](const In& x) { return Where(x.a > 0, x.a, x.a * x.site.Number(1)); },
     ParametersFit},
    {"_prelu_kernel", 2, kCommon, kAnyFloat, [](const In& x) { return Where(x.a > 0, x.a, x.a * x.b); }, CheckPrelu,
     FollowSelf},
    {"elu", 1, kCommon, kAnyFloat,
     [](const In& x) { return Elu(x.a, x.site.Float(1), x.site.Float(2), x.site.Float(3)); }, ParametersFit},
    {"celu", 1, kCommon, kAnyFloat, [](const In& x) { return Elu(x.a, x.site.Float(1), 1, 1 / x.site.Float(1)); },
     CheckCelu},
    {"softplus", 1, kCommon, kAnyFloat, Softplus, ParametersFit},
    {"threshold", 1, kCommon, kNumbers,
     [](const In& x) { return Where(x.a <= x.site.Number(1), x.site.Number(2), x.a); }, ParametersFit},
    {"hardshrink", 1, kCommon, kAnyFloat, [](const In& x) { return Where(Abs(x.a) <= Rounded(x, 1), 0, x.a); },
     ParametersFit},
    {"softshrink", 1, kCommon, kAnyFloat, Softshrink, CheckSoftshrink},
};

}  // namespace

std::span<const PointwiseRow> ActivationRows() { return kRows; }

}  // namespace dynamo::graph::aten
