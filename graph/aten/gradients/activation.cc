// The gradients of elementwise functions. The first operand is the result's gradient, and the second is the function's
// argument or result.

#include <numbers>

#include "graph/aten/gradients/families.h"

namespace dynamo::graph::aten {
namespace {

using enum TypeRule;

Expr Sigmoid(Expr a) { return Apply(ScalarOp::kSigmoid, a); }

Expr Gelu(const In& x) {
  constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Expr square = x.b * x.b;
  if (x.site.Text(2) == "none") {
    const Expr below = 0.5 * (1 + Apply(ScalarOp::kErf, x.b * (std::numbers::sqrt2 / 2)));
    return x.a * (below + x.b * (Exp(square * -0.5) * (kRootOfTwoOverPi / 2)));
  }
  constexpr double kSlope = 2 * kRootOfTwoOverPi;
  constexpr double kCubic = kSlope * 0.044715;
  const Expr gate = 1 / (1 + Exp(x.b * (-kSlope - kCubic * square)));
  return x.a * (gate + x.b * (gate * (1 - gate)) * (kSlope + 3 * kCubic * square));
}

Expr Silu(const In& x) {
  const Expr gate = 1 / (1 + Exp(-x.b));
  return x.a * gate * (1 + x.b * (1 - gate));
}

Expr Mish(const In& x) {
  const Expr gate = Tanh(Log1p(Exp(x.b)));
  return x.a * (gate + x.b * Sigmoid(x.b) * (1 - gate * gate));
}

Expr Softplus(const In& x) {
  const Expr scaled = Scaled(x.b, x.site.Number(2));
  return Where(scaled > x.site.Number(3), x.a, x.a * Exp(scaled) / (Exp(scaled) + 1));
}

Expr LogOfSigmoid(const In& x) {
  const Expr small = Exp(-Abs(x.b));
  const Expr share = small / (1 + small);
  return Where(x.b < 0, 1 - share, share) * x.a;
}

void CheckLeakyRelu(const Args& args, DType /*common*/) {
  Require(!args.Flag(3) || args.Float(2) >= 0, "the result does not tell the argument's sign");
}

Expr Shrink(const In& x) { return Where(Abs(x.b) <= x.site.Number(2), 0, x.a); }

constexpr PointwiseRow kRows[] = {
    {"threshold_backward", 2, kCommon, kAnyFloat, [](const In& x) { return Where(x.b <= x.site.Number(2), 0, x.a); }},
    {"sigmoid_backward", 2, kCommon, kAnyFloat, [](const In& x) { return x.a * (1 - x.b) * x.b; }},
    {"tanh_backward", 2, kCommon, kAnyFloat, [](const In& x) { return x.a * (1 - x.b * x.b); }},
    {"gelu_backward", 2, kCommon, kAnyFloat, Gelu},
    {"silu_backward", 2, kCommon, kAnyFloat, Silu},
    {"mish_backward", 2, kCommon, kAnyFloat, Mish},
    {"softplus_backward", 2, kCommon, kAnyFloat, Softplus},
    {"log_sigmoid_backward", 2, kCommon, kAnyFloat, LogOfSigmoid},
    {"hardtanh_backward", 2, kCommon, kAnyFloat,
     [](const In& x) { return Where((x.b <= x.site.Number(2)) | (x.b >= x.site.Number(3)), 0, x.a); }},
    {"hardsigmoid_backward", 2, kCommon, kAnyFloat,
     [](const In& x) { return Where((x.b > -3) & (x.b < 3), x.a * double{1.0F / 6}, 0); }},  // Single even for f64.
    {"hardswish_backward", 2, kCommon, kAnyFloat,
     [](const In& x) { return Where(x.b <= -3, 0, Where(x.b < 3, x.a * (x.b / 3 + 0.5), x.a)); }},
    {"leaky_relu_backward", 2, kCommon, kAnyFloat,
     [](const In& x) { return Where(x.b > 0, x.a, x.a * x.site.Number(2)); }, CheckLeakyRelu},
    {"hardshrink_backward softshrink_backward", 2, kCommon, kAnyFloat, Shrink},
};

}  // namespace

std::span<const PointwiseRow> ActivationGradientRows() { return kRows; }

}  // namespace dynamo::graph::aten
