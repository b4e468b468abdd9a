// The gradients of softmax, the normalisation layers, dropout, and the activations that are not plainly elementwise.

#include <optional>

#include "graph/aten/gradients/families.h"

namespace dynamo::graph::aten {
namespace {

// (gradient, result, dim, input_dtype)
Results SoftmaxRule(const Args& args) {
  const DType dtype = args.DTypeOr(3, args.dtype(1));
  Cover((dtype == args.dtype(1) || args.OnCuda()) && args.rank(1) > 0, "the op converted, or had no dimension");
  return {Fresh(dtype, GradientOf<1>(args).front().layout)};
}

Values Softmax(const Site& site) {
  const Expr gradient = site.Wide(0);
  const Expr weights = site.Wide(1);
  return {weights * (gradient - (gradient * weights).Sum({site.Dim(2)}))};
}

Values LogSoftmax(const Site& site) { return {site.Wide(0) - Exp(site.Wide(1)) * site.Wide(0).Sum({site.Dim(2)})}; }

// The gradients of the input, which is argument 1, the weight and the bias, as far as they are wanted.
Results LayerResults(const Args& args, DType parameter_type, SizeSpan parameter_sizes) {
  Results results = GradientOf<1>(args);
  if (!Wants(args, 0)) results.clear();
  for (int k : {1, 2}) {
    if (Wants(args, k)) results.push_back(Contiguous(parameter_type, parameter_sizes));
  }
  return results;
}

// A layer that standardises its input over `dims`, then scales and shifts it with parameters that are shared over
// `shared_dims`. All these broadcast against each other.
struct Layer {
  Expr gradient;
  Expr centred;
  Expr inverse_deviation;
  std::optional<Expr> weight;
  Dims dims;  // Empty if the statistics were given.
  Dims shared_dims;
  bool wants_all = false;  // The op has no `output_mask`.
};

Values LayerGradients(const Site& site, const Layer& layer) {
  const Expr& gradient = layer.gradient;
  const Expr standard = layer.centred * layer.inverse_deviation;
  const auto wants = [&](int k) { return layer.wants_all || Wants(site, k); };
  Values values;
  if (wants(0) && (layer.dims.empty() || layer.dims == layer.shared_dims)) {
    // The weight is the same for all that share statistics, so the sums are those that the parameters need anyway.
    Expr inner = gradient;
    if (!layer.dims.empty()) {
      inner = gradient - gradient.Mean(layer.dims) - standard * (gradient * standard).Mean(layer.dims);
    }
    values.push_back(inner * (layer.weight ? layer.inverse_deviation * *layer.weight : layer.inverse_deviation));
  } else if (wants(0)) {
    const Expr inner = layer.weight ? gradient * *layer.weight : gradient;
    values.push_back((inner - inner.Mean(layer.dims) - standard * (inner * standard).Mean(layer.dims)) *
                     layer.inverse_deviation);
  }
  if (wants(1)) values.push_back((gradient * standard).Sum(layer.shared_dims));
  if (wants(2)) values.push_back(gradient.Sum(layer.shared_dims));
  return values;
}

std::optional<Expr> Weight(const Site& site, int i, SizeSpan sizes) {
  return site.Has(i) ? std::optional(site.Wide(i).Reshape(sizes)) : std::nullopt;
}

// (gradient, input, normalized_shape, mean, inverse_deviation, weight, bias, output_mask)
Results LayerNormRule(const Args& args) { return LayerResults(args, args.dtype(args.OnCuda() ? 1 : 3), args.Ints(2)); }

Values LayerNorm(const Site& site) {
  const int outer = site.rank(1) - static_cast<int>(site.Ints(2).size());
  return LayerGradients(site, {site.Wide(0), site.Wide(1) - site.Wide(3), site.Wide(4), Weight(site, 5, site.Ints(2)),
                               DimRange(outer, site.rank(1)), DimRange(0, outer)});
}

// (gradient, input, mean, inverse_deviation, weight, batch, channels, pixels, groups, output_mask)
Results GroupNormRule(const Args& args) { return LayerResults(args, args.dtype(2), {args.sizes(1)[1]}); }

Values GroupNorm(const Site& site) {
  const Sizes& sizes = site.sizes(1);
  const Size groups = site.Int(8);
  const Sizes grouped = Join({sizes[0], groups, FloorDiv(sizes[1], groups)}, Part(sizes, 2));
  const int rank = static_cast<int>(grouped.size());
  const auto statistic = [&](int i) { return site.Wide(i).Reshape(Join(Part(grouped, 0, 2), Sizes(rank - 2, 1))); };
  Dims shared_dims = DimRange(2, rank);
  shared_dims.front() = 0;
  return LayerGradients(
      site, {site.Wide(0).Reshape(grouped), site.Wide(1).Reshape(grouped) - statistic(2), statistic(3),
             Weight(site, 4, Join(Part(grouped, 1, 3), Sizes(rank - 3, 1))), DimRange(2, rank), shared_dims});
}

// (gradient, input, weight, running_mean, running_var, mean, inverse_deviation, training, eps, output_mask)
Results BatchNormRule(const Args& args) {
  return LayerResults(args, args.dtype(args.Has(2) ? 2 : args.Flag(7) ? 5 : 3), {args.sizes(1)[1]});
}

Values BatchNorm(const Site& site) {
  const Sizes channels = With(Sizes(site.rank(1), 1), 1, site.sizes(1)[1]);
  const bool training = site.Flag(7);
  Dims dims = DimRange(1, site.rank(1));
  dims.front() = 0;
  const Expr inverse_deviation = training ? site.Wide(6) : Rsqrt(site.Wide(4) + site.Number(8));
  return LayerGradients(
      site, {site.Wide(0), site.Wide(1) - site.Wide(training ? 5 : 3).Reshape(channels),
             inverse_deviation.Reshape(channels), Weight(site, 2, channels), training ? dims : Dims{}, dims});
}

// (input, gradient, weight, running_mean, running_var, mean, inverse_deviation, eps, reserve), always in training.
Results CudnnBatchNormRule(const Args& args) {
  const Result parameter = Contiguous(args.dtype(2), args.sizes(2));
  return {GradientOf<0>(args).front(), parameter, parameter};
}

Values CudnnBatchNorm(const Site& site) {
  const Sizes channels = With(Sizes(site.rank(0), 1), 1, site.sizes(0)[1]);
  Dims dims = DimRange(1, site.rank(0));
  dims.front() = 0;
  return LayerGradients(site,
                        {site.Wide(1), site.Wide(0) - site.Wide(5).Reshape(channels), site.Wide(6).Reshape(channels),
                         Weight(site, 2, channels), dims, dims, /*wants_all=*/true});
}

// (gradient, input, normalized_shape, inverse_deviation, weight, output_mask)
Results RmsNormRule(const Args& args) {
  Results results = Wants(args, 0) ? GradientOf<1>(args) : Results();
  if (Wants(args, 1)) results.push_back(Contiguous(args.dtype(1), args.Ints(2)));
  return results;
}

Values RmsNorm(const Site& site) {
  const int outer = site.rank(1) - static_cast<int>(site.Ints(2).size());
  const Expr standard = site.Wide(1) * site.Wide(3);
  const Expr inner = site.Has(4) ? site.Wide(0) * site.Wide(4) : site.Wide(0);
  Values values;
  if (Wants(site, 0))
    values.push_back((inner - standard * (inner * standard).Mean(DimRange(outer, site.rank(1)))) * site.Wide(3));
  if (Wants(site, 1)) values.push_back((site.Wide(0) * standard).Sum(DimRange(0, outer)));
  return values;
}

// (gradient, mask, scale)
Values Dropout(const Site& site) { return {site.Read(1).To(site.Wide(0).dtype()) * site.Wide(0) * site.Float(2)}; }

// (gradient, input, dim)
Values Glu(const Site& site) {
  Builder& builder = site.builder();
  const int dim = site.Dim(2);
  const Size length = site.sizes(0)[dim];
  const auto half = [&](Size start) { return site.Wrap(builder.Slice(site.Wide(1).id(), dim, start, length)); };
  const Expr gate = Apply(ScalarOp::kSigmoid, half(length));
  const Expr first = site.Wide(0) * gate;
  return {site.Wrap(builder.Concat({first.id(), ((1 - gate) * first * half(0)).id()}, dim))};
}

// (gradient, alpha, scale, input_scale, is_result, input or result)
Results EluRule(const Args& args) {
  Require(!args.Flag(4) || args.Float(1) >= 0, "the result does not tell the argument's sign");
  return GradientOf<5>(args);
}

Values Elu(const Site& site) {
  const Expr x = site.Wide(5);
  const double depth = site.Float(1) * site.Float(2);
  const Expr height = site.Flag(4) ? x + depth : Exp(Scaled(x, site.Number(3))) * depth;
  return {Where(x <= 0, Scaled(site.Wide(0), site.Number(3)) * height, Scaled(site.Wide(0), site.Number(2)))};
}

// (gradient, input, slopes) -> the gradients of both, before that of the slopes is summed.
Results PreluRule(const Args& args) { return Results(2, GradientOf<1>(args).front()); }

Values Prelu(const Site& site) {
  const Expr gradient = site.Wide(0);
  const Expr x = site.Wide(1);
  return {Where(x > 0, gradient, site.Wide(2) * gradient), Where(x > 0, 0, x * gradient)};
}

constexpr OpRow kRows[] = {
    {"_softmax_backward_data", SoftmaxRule, Softmax},
    {"_log_softmax_backward_data", SoftmaxRule, LogSoftmax},
    {"native_layer_norm_backward", LayerNormRule, LayerNorm},
    {"native_group_norm_backward", GroupNormRule, GroupNorm},
    {"native_batch_norm_backward", BatchNormRule, BatchNorm},
    {"cudnn_batch_norm_backward", CudnnBatchNormRule, CudnnBatchNorm},
    {"_fused_rms_norm_backward", RmsNormRule, RmsNorm},
    {"native_dropout_backward", GradientOf<0>, Dropout},
    {"glu_backward", GradientOf<1>, Glu},
    {"elu_backward", EluRule, Elu},
    {"_prelu_kernel_backward", PreluRule, Prelu},
};

}  // namespace

std::span<const OpRow> NormalizationGradientRows() { return kRows; }

}  // namespace dynamo::graph::aten
