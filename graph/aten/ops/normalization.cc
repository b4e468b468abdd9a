// Softmax, the normalisation layers, and the activations that are not plainly elementwise.

#include <algorithm>
#include <limits>

#include "graph/aten/ops/families.h"

namespace dynamo::graph::aten {
namespace {

Results SoftmaxRule(const Args& args) {
  args.Dim(1);
  const DType dtype = args.RequireType(0, kAnyFloat);
  Require(!args.Flag(2) || (args.OnCuda() && dtype == DType::kF16), "half_to_float needs f16 on a GPU");
  return {Contiguous(args.Flag(2) ? DType::kF32 : dtype, args.sizes(0))};
}

Results SafeSoftmaxRule(const Args& args) {
  args.Dim(1);
  Cover(!args.Has(2) && IsContiguous(args.layout(0)), "eager converts or rearranges");
  return {Contiguous(args.RequireType(0, kAnyFloat), args.sizes(0))};
}

Dims SoftmaxDims(const Site& site) { return site.rank(0) == 0 ? Dims{} : Dims{site.Dim(1)}; }

Expr Greatest(const Site& site) { return site.Wide(0).Reduce(ReduceKind::kMax, SoftmaxDims(site)); }

Values Softmax(const Site& site) {
  const Expr weights = Exp(site.Wide(0) - Greatest(site));
  return {weights * (1 / weights.Sum(SoftmaxDims(site)))};
}

Values SafeSoftmax(const Site& site) {
  return {Where(Eq(Greatest(site), -std::numeric_limits<double>::infinity()), 0, Softmax(site).front())};
}

Values LogSoftmax(const Site& site) {
  const Expr shifted = site.Wide(0) - Greatest(site);
  return {shifted - Log(Exp(shifted).Sum(SoftmaxDims(site)))};
}

// Checks that the parameters that are present have these sizes and one type, which it returns. They may be f32 beside
// an f16 or bf16 input.
DType ParameterType(const Args& args, DimSpan parameters, SizeSpan sizes) {
  const DType input = args.RequireType(0, kAnyFloat);
  Cover(args.layout(0).elements() > 0, "the tensor is empty");
  std::optional<DType> dtype;
  for (int i : parameters) {
    if (!args.Has(i)) continue;
    Require(SizeSpan(args.sizes(i)) == sizes, "a parameter has the wrong sizes");
    Require(args.dtype(i) == dtype.value_or(args.dtype(i)), "the parameters differ in dtype");
    dtype = args.dtype(i);
  }
  Require(!dtype || dtype == input || dtype == ComputeType(input), "the parameters have another dtype than the input");
  return dtype.value_or(input);
}

struct Moments {
  Expr mean;
  Expr variance;
};

// Two passes, because the mean of squares loses all digits of data far from zero.
Moments MomentsOf(Expr x, DimSpan dims) {
  const Expr mean = x.Mean(dims);
  return {mean, ((x - mean) * (x - mean)).Mean(dims)};
}

// (x - mean) * inverse_deviation * weight + bias as one product and one sum per element. The optional weight and bias
// are arguments 1 and 2, and broadcast under `parameter_sizes`.
Expr ScaleAndShift(const Site& site, Expr x, Expr mean, Expr inverse_deviation, SizeSpan parameter_sizes) {
  const auto parameter = [&](int i) { return site.Wide(i).Reshape(parameter_sizes); };
  const Expr scale = site.Has(1) ? inverse_deviation * parameter(1) : inverse_deviation;
  return x * scale + (site.Has(2) ? parameter(2) - mean * scale : 0 - mean * scale);
}

Results LayerNormRule(const Args& args) {
  const Sizes normalized = args.Ints(1);
  const int outer = args.rank(0) - static_cast<int>(normalized.size());
  Require(!normalized.empty() && outer >= 0 && Part(args.sizes(0), outer) == normalized,
          "the normalized shape does not end the input's");
  const DType dtype = ParameterType(args, {2, 3}, normalized);
  Require(!args.OnCuda() || dtype == args.dtype(0), "on a GPU the parameters must have the input's dtype");
  const Result statistic = Contiguous(args.OnCuda() ? ComputeType(dtype) : dtype,
                                      Join(Part(args.sizes(0), 0, outer), Sizes(normalized.size(), 1)));
  return {Contiguous(args.dtype(0), args.sizes(0)), statistic, statistic};
}

Values LayerNorm(const Site& site) {
  const Expr x = site.Wide(0);
  const auto [mean, variance] = MomentsOf(x, DimRange(x.rank() - static_cast<int>(site.Ints(1).size()), x.rank()));
  const Expr inverse_deviation = Rsqrt(variance + site.Number(4));
  Expr y = (x - mean) * inverse_deviation;
  if (site.Has(2)) y = y * site.Wide(2);
  // Eager adds a zero in place of a missing bias, so it never gives -0.
  return {site.Has(3) ? y + site.Wide(3) : y + 0, mean, inverse_deviation};
}

// (input, normalized_shape, weight, eps) -> (output, inverse_deviation)
Results RmsNormRule(const Args& args) {
  const Sizes normalized = args.Ints(1);
  const int outer = args.rank(0) - static_cast<int>(normalized.size());
  Require(!normalized.empty() && outer >= 0 && Part(args.sizes(0), outer) == normalized,
          "the normalized shape does not end the input's");
  const DType dtype = ParameterType(args, {2}, normalized);
  Cover(args.OnCuda() && dtype == args.dtype(0), "eager expands it");
  return {Contiguous(dtype, args.sizes(0)),
          Contiguous(ComputeType(dtype), Join(Part(args.sizes(0), 0, outer), Sizes(normalized.size(), 1)))};
}

Values RmsNorm(const Site& site) {
  const Expr x = site.Wide(0);
  const double least =
      x.dtype() == DType::kF64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const Expr mean_square = (x * x).Mean(DimRange(x.rank() - static_cast<int>(site.Ints(1).size()), x.rank()));
  const Expr inverse_deviation = Rsqrt(mean_square + (site.Has(3) ? site.Float(3) : least));
  return {site.Has(2) ? site.Wide(2) * (inverse_deviation * x) : inverse_deviation * x, inverse_deviation};
}

Results GroupNormRule(const Args& args) {
  const Layout& input = args.layout(0);
  const Size groups = args.Int(6);
  const MemoryFormat format = SuggestedFormat(input);
  Cover(input.rank() >= 2 && IsContiguous(input, format) && input.sizes[0] == args.Extent(3) &&
            input.sizes[1] == args.Extent(4) && Product(Part(input.sizes, 2)) == args.Extent(5),
        "the arguments are not those of group_norm");
  for (int i : {1, 2}) Cover(!args.Has(i) || IsContiguous(args.layout(i)), "eager ignores a parameter's strides");
  Require(groups > 0 && Mod(input.sizes[1], groups) == 0, "the groups do not divide the channels");
  const Result statistic = Contiguous(ParameterType(args, {1, 2}, {input.sizes[1]}), {input.sizes[0], groups});
  Cover(!args.OnCuda() || (IsContiguous(input) && statistic.dtype == args.dtype(0)),
        "on a GPU, eager needs a contiguous input and one dtype");
  return {Fresh(args.dtype(0), InFormat(input.sizes, args.OnCuda() ? MemoryFormat::kContiguous : format)), statistic,
          statistic};
}

Values GroupNorm(const Site& site) {
  const Sizes& sizes = site.sizes(0);
  const Size groups = site.Int(6);
  const Size members = FloorDiv(sizes[1], groups);
  const Expr x = site.Wide(0);
  const auto [mean, variance] =
      MomentsOf(x.Reshape(Join({sizes[0], groups, members}, Part(sizes, 2))), DimRange(2, x.rank() + 1));
  const Expr inverse_deviation = Rsqrt(variance + site.Number(7));
  const Sizes channels = With(Sizes(sizes.size(), 1), 1, sizes[1]);
  const auto per_channel = [&](Expr statistic) {
    const Expr spread = statistic.Reshape({sizes[0], groups, 1}).Expand({sizes[0], groups, members});
    return spread.Reshape(With(channels, 0, sizes[0]));
  };
  // Only this kernel of eager's adds no bias, and so keeps a -0.
  if (!site.Has(1) && !site.Has(2) && SuggestedFormat(site.layout(0)) == MemoryFormat::kContiguous) {
    return {(x - per_channel(mean)) * per_channel(inverse_deviation), mean, inverse_deviation};
  }
  return {ScaleAndShift(site, x, per_channel(mean), per_channel(inverse_deviation), channels), mean, inverse_deviation};
}

// (input, weight, bias, running_mean, running_var, training, momentum, eps)
constexpr int kRunningMean = 3;
constexpr int kRunningVariance = 4;
constexpr int kTraining = 5;

Effects BatchNormEffects(const Args& args) {
  if (!args.Flag(kTraining) || !args.IsTensor(kRunningMean) || !args.IsTensor(kRunningVariance)) return {};
  return {.written = {kRunningMean, kRunningVariance}, .bumps_versions = false};
}

Results BatchNormRule(const Args& args) {
  const Layout& input = args.layout(0);
  Require(input.rank() >= 2, "expected at least two dimensions");
  Require(args.Has(kRunningMean) == args.Has(kRunningVariance) && (args.Flag(kTraining) || args.Has(kRunningMean)),
          "a running statistic is missing");
  const Dims parameters = {1, 2, kRunningMean, kRunningVariance};
  const Result statistic =
      Contiguous(ParameterType(args, parameters, {input.sizes[1]}), {args.Flag(kTraining) ? input.sizes[1] : 0});
  if (args.OnCuda()) {
    const Result saved = Contiguous(ComputeType(args.dtype(0)), {input.sizes[1]});
    return {Fresh(args.dtype(0), Preserved(input)), saved, saved};
  }
  // Eager's fast path, for contiguous operands, settles ambiguous layouts in its own way.
  MemoryFormat format = SuggestedFormat(input);
  const auto is_contiguous = [&](int i) { return !args.Has(i) || IsContiguous(args.layout(i)); };
  if (std::ranges::all_of(parameters, is_contiguous)) {
    for (MemoryFormat fit : {MemoryFormat::kChannelsLast, MemoryFormat::kChannelsLast3d, MemoryFormat::kContiguous}) {
      if (IsContiguous(input, fit)) format = fit;
    }
  }
  return {Fresh(args.dtype(0), InFormat(input.sizes, format)), statistic, statistic};
}

// A fourth result is room for cuDNN's backward pass, which ours has no use for.
Results CudnnBatchNormRule(const Args& args) {
  Require(args.OnCuda(), "the op has no kernel for the CPU");
  const DType dtype = BatchNormRule(args).back().dtype;
  const MemoryFormat format = SuggestedFormat(args.layout(0));
  Cover(args.Has(1) && args.Has(2) && args.dtype(1) == dtype && IsContiguous(args.layout(0), format),
        "the arguments are not those of batch_norm");
  const Result saved = Contiguous(dtype, {args.Flag(kTraining) ? args.sizes(0)[1] : 0});
  return {Fresh(args.dtype(0), InFormat(args.sizes(0), format)), saved, saved, Contiguous(DType::kU8, {0})};
}

void UpdateRunningStatistics(const Site& site, const Moments& batch, Size count) {
  const double momentum = site.Float(6);
  const auto update = [&](int i, Expr value) {
    site.Write(i, value.Reshape(site.sizes(i)) * momentum + site.Wide(i) * (1 - momentum));
  };
  update(kRunningMean, batch.mean);
  update(kRunningVariance, batch.variance * count / (count - 1));
}

Values BatchNorm(const Site& site) {
  const Expr x = site.Wide(0);
  const Sizes channels = With(Sizes(x.rank(), 1), 1, x.size(1));
  if (!site.Flag(kTraining)) {
    const Expr inverse_deviation = Rsqrt(site.Wide(kRunningVariance) + site.Number(7)).Reshape(channels);
    const Expr mean = site.Wide(kRunningMean).Reshape(channels);
    const Expr y = ScaleAndShift(site, x, mean, inverse_deviation, channels);
    const Expr nothing = site.Constant(0, x.dtype());
    return site.row().rule == BatchNormRule && site.OnCuda() ? Values{y, mean, inverse_deviation}
                                                             : Values{y, nothing, nothing};
  }
  Dims dims = DimRange(1, x.rank());
  dims.front() = 0;
  const Moments batch = MomentsOf(x, dims);
  const Expr variance = batch.variance + site.Number(7);
  const Expr inverse_deviation = site.Float(7) == 0 ? Where(Eq(variance, 0), 0, Rsqrt(variance)) : Rsqrt(variance);
  if (site.Has(kRunningMean)) UpdateRunningStatistics(site, batch, x.Count(dims));
  return {ScaleAndShift(site, x, batch.mean, inverse_deviation, channels), batch.mean, inverse_deviation};
}

Values CudnnBatchNorm(const Site& site) {
  Values values = BatchNorm(site);
  values.push_back(site.Constant(0, DType::kU8));
  return values;
}

Results WeightNormRule(const Args& args) {
  const Layout& direction = args.layout(0);
  const int dim = args.Dim(2);
  Cover(direction.elements() > 0 && direction.rank() > 0 && dim == args.Int(2) &&
            (dim == 0 || dim == direction.rank() - 1) && IsContiguous(direction) && IsContiguous(args.layout(1)) &&
            args.sizes(1) == With(Sizes(direction.rank(), 1), dim, direction.sizes[dim]),
        "the arguments are not those of weight_norm");
  args.RequireType(0, kAnyFloat);
  const DType dtype = args.RequireSameType({1});
  return {Contiguous(dtype, direction.sizes), Fresh(ComputeType(dtype), Preserved(args.layout(1)))};
}

Values WeightNorm(const Site& site) {
  const Expr direction = site.Wide(0);
  Dims dims = DimRange(0, direction.rank());
  dims.erase(dims.begin() + site.Dim(2));
  const Expr norm = Sqrt((direction * direction).Sum(dims));
  return {direction * (site.Wide(1) / norm), norm};
}

Results GluRule(const Args& args) {
  Require(args.rank(0) > 0, "the tensor has no dimension");
  const int dim = args.Dim(1);
  Require(Mod(args.sizes(0)[dim], 2) == 0, "the dimension cannot be halved");
  const Layout half = Sliced(args.layout(0), dim, 0, FloorDiv(args.sizes(0)[dim], 2));
  return {Fresh(args.RequireType(0, kAnyFloat), ElementwiseLayout(half.sizes, {half}))};
}

Values Glu(const Site& site) {
  const int dim = site.Dim(1);
  const Size length = site.result_sizes()[dim];
  const auto half = [&](Size start) { return site.Wrap(site.builder().Slice(site.Wide(0).id(), dim, start, length)); };
  return {half(0) * Apply(ScalarOp::kSigmoid, half(length))};
}

Results LogSigmoidRule(const Args& args) {
  const DType dtype = args.RequireType(0, kAnyFloat);
  return args.OnCuda() ? Results{Fresh(dtype, Preserved(args.layout(0))), Contiguous(dtype, {0})}
                       : Results(2, Contiguous(dtype, args.sizes(0)));
}

// The second result is what eager saves for the gradient.
Values LogSigmoidBody(const Site& site) {
  return {LogSigmoid(site.Wide(0)), site.OnCuda() ? site.Constant(0, site.dtype(0)) : Exp(-Abs(site.Wide(0)))};
}

constexpr OpRow kRows[] = {
    {"_softmax", SoftmaxRule, Softmax},
    {"_safe_softmax", SafeSoftmaxRule, SafeSoftmax},
    {"_log_softmax", SoftmaxRule, LogSoftmax},
    {"native_layer_norm", LayerNormRule, LayerNorm},
    {"native_group_norm", GroupNormRule, GroupNorm},
    {"native_batch_norm", BatchNormRule, BatchNorm, BatchNormEffects},
    {"cudnn_batch_norm", CudnnBatchNormRule, CudnnBatchNorm, BatchNormEffects},
    {"_fused_rms_norm", RmsNormRule, RmsNorm},
    {"_weight_norm_interface", WeightNormRule, WeightNorm},
    {"glu", GluRule, Glu},
    {"log_sigmoid_forward", LogSigmoidRule, LogSigmoidBody},
};

}  // namespace

std::span<const OpRow> NormalizationRows() { return kRows; }

}  // namespace dynamo::graph::aten
