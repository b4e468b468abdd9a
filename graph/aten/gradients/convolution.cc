// The gradients of convolution and of its transpose.

#include <algorithm>
#include <cstdint>

#include "graph/aten/gradients/families.h"
#include "graph/aten/ops/transposed_convolution.h"

namespace dynamo::graph::aten {
namespace {

// (gradient, input, weight, bias_sizes, stride, padding, dilation, transposed, output_padding, groups, output_mask)
constexpr int kTransposed = 7;

op::Convolution ReadConvolution(const Args& args) {
  const int spatial = args.rank(2) - 2;
  return {PerDimension(args.Ints(4), spatial), PerDimension(args.Ints(5), spatial), PerDimension(args.Ints(6), spatial),
          args.Int(9)};
}

Results ConvolutionRule(const Args& args) {
  Cover(args.rank(2) <= 5 &&
            (!Wants(args, 0) || args.Flag(kTransposed) || CanTranspose(ReadConvolution(args), args.sizes(2))),
        "the strides are too long");
  Cover(args.Flag(kTransposed) || args.Ints(8) == Sizes(args.Ints(8).size()), "eager refuses the output padding");
  const Result all[] = {GradientOf<1>(args).front(), GradientOf<2>(args).front(),
                        Contiguous(args.dtype(2), {args.sizes(0)[1]})};
  Results results;
  for (int k = 0; k < 3; ++k) {
    if (Wants(args, k)) results.push_back(all[k]);
  }
  return results;
}

// A depthwise filter is copied, and its products are summed one by one, so it should not be much longer than this.
constexpr std::int64_t kPixelsPerFilter = 1 << 15;
constexpr std::int64_t kMostFilters = 64;

// The gradient of the weight of a convolution that took `x` and whose result has `gradient`.
class WeightGradient {
 public:
  WeightGradient(Expr x, Expr gradient, const op::Convolution& convolution, SizeSpan sizes)
      : x_(x),
        gradient_(gradient),
        convolution_(convolution),
        sizes_(sizes.begin(), sizes.end()),
        padded_(x.Sibling(
            x.builder().Pad(x.id(), Join({0, 0}, convolution.padding), Join({0, 0}, convolution.padding), Scalar()))) {}

  Expr Choose(bool on_cuda) const {
    const Size taps = Product(Part(sizes_, 2));
    if (sizes_[1] == 1 && sizes_[0] == convolution_.groups && convolution_.groups > 1) {
      return !on_cuda && SuitsFiltering() ? DepthwiseByFiltering() : Depthwise();
    }
    if (convolution_.groups > 1) return ByConvolution();
    // Unfolding repeats each pixel, which is cheap only beside a larger weight.
    const std::int64_t pixels = HintOf(gradient_.size(0) * Product(Part(gradient_.sizes(), 2)));
    return taps <= Product(convolution_.stride) || pixels <= HintOf(sizes_[0]) ? ByUnfolding() : ByConvolution();
  }

 private:
  int spatial() const { return gradient_.rank() - 2; }

  // The input as [N, pixels..., C, taps...].
  Expr Windows() const {
    const Sizes sizes =
        Join(Join({padded_.size(0)}, Part(gradient_.sizes(), 2)), Join({padded_.size(1)}, Part(sizes_, 2)));
    const Sizes here = Coordinates(sizes);
    Sizes at = {here[0], here[spatial() + 1]};
    for (int k = 0; k < spatial(); ++k) {
      at.push_back(here[k + 1] * convolution_.stride[k] + here[spatial() + 2 + k] * convolution_.dilation[k]);
    }
    return padded_.Reindex(sizes, at);
  }

  Expr Depthwise() const {
    const Expr windows = Windows();
    const Sizes broadcast = Join(Part(windows.sizes(), 0, spatial() + 2), Sizes(spatial(), 1));
    return (windows * PixelRows(gradient_).Reshape(broadcast)).Sum(DimRange(0, spatial() + 1));
  }

  std::int64_t pixels_per_image() const { return Product(Part(gradient_.sizes(), 2)).constant(); }
  std::int64_t images_per_filter() const { return std::max<std::int64_t>(kPixelsPerFilter / pixels_per_image(), 1); }

  // A filter's sizes cannot be symbolic.
  bool SuitsFiltering() const {
    return spatial() <= 2 &&
           std::ranges::all_of(Join(Join(gradient_.sizes(), x_.sizes()), sizes_),
                               [](Size size) { return size.is_constant() && size != 0; }) &&
           pixels_per_image() <= 4 * kPixelsPerFilter &&
           gradient_.size(0).constant() <= kMostFilters * images_per_filter();
  }

  // The gradient is a depthwise filter, with some images of the batch as one more spatial dimension.
  Expr DepthwiseByFiltering() const {
    Builder& builder = gradient_.builder();
    const op::Convolution swapped = {Join({1}, convolution_.dilation), Join({0}, convolution_.padding),
                                     Join({1}, convolution_.stride), convolution_.groups};
    const std::int64_t batch = gradient_.size(0).constant();
    ValueId sum;
    for (std::int64_t first = 0; first < batch; first += images_per_filter()) {
      const auto stacked = [&](Expr images, int unit_dim) {
        const ValueId some = builder.Slice(images.id(), 0, first, std::min(images_per_filter(), batch - first));
        return builder.Unsqueeze(builder.Transpose(some, 0, 1), unit_dim);
      };
      const ValueId part = builder.Convolution(stacked(x_, 0), stacked(gradient_, 1), swapped);
      sum = sum.valid() ? builder.Add(sum, part) : part;
    }
    // A stride that leaves some of the input over gives taps too many.
    return x_.Sibling(sum).Reindex(sizes_, Join({0, Coordinate(0, sizes_[0]), 0}, Part(Coordinates(sizes_), 2)));
  }

  Expr ByUnfolding() const {
    Builder& builder = gradient_.builder();
    const Expr rows = PixelRows(gradient_);
    const Expr unfolded = Windows().Reshape({rows.size(0), Product(Part(sizes_, 1))});
    return rows.Sibling(builder.Matmul(builder.Transpose(rows.id(), 0, 1), unfolded.id()));
  }

  // The gradient is the filter, and the images of the batch are its channels.
  Expr ByConvolution() const {
    Builder& builder = gradient_.builder();
    const Size batch = gradient_.size(0);
    Sizes sizes = {sizes_[1], batch * convolution_.groups};
    for (int k = 0; k < spatial(); ++k) {
      sizes.push_back((gradient_.size(k + 2) - 1) * convolution_.stride[k] +
                      (sizes_[k + 2] - 1) * convolution_.dilation[k] + 1);
    }
    const Sizes here = Coordinates(sizes);
    const Expr images = padded_.Reindex(
        sizes, Join({Mod(here[1], batch), FloorDiv(here[1], batch) * sizes_[1] + here[0]}, Part(here, 2)));
    const ValueId swapped =
        builder.Convolution(images.id(), builder.Transpose(gradient_.id(), 0, 1),
                            {convolution_.dilation, Sizes(spatial()), convolution_.stride, convolution_.groups});
    return images.Sibling(builder.Transpose(swapped, 0, 1));
  }

  Expr x_;
  Expr gradient_;
  const op::Convolution& convolution_;
  Sizes sizes_;
  Expr padded_;
};

Values Convolution(const Site& site) {
  const op::Convolution convolution = ReadConvolution(site);
  const bool transposed = site.Flag(kTransposed);
  const Expr gradient = site.Wide(0);
  Values values;
  if (Wants(site, 0) && transposed) {
    // Output padding may leave room for a window too many.
    const Expr all = site.Wrap(site.builder().Convolution(gradient.id(), site.Wide(2).id(), convolution));
    values.push_back(all.Reindex(site.sizes(1), Coordinates(site.sizes(1))));
  } else if (Wants(site, 0)) {
    values.push_back(TransposedConvolution(gradient, site.Wide(2), convolution, site.sizes(1)));
  }
  if (Wants(site, 1)) {
    const Expr x = site.Wide(1);
    values.push_back(WeightGradient(transposed ? gradient : x, transposed ? x : gradient, convolution, site.sizes(2))
                         .Choose(site.OnCuda()));
  }
  if (Wants(site, 2)) values.push_back(PixelRows(gradient).Sum({0}));
  return values;
}

constexpr OpRow kRows[] = {{"convolution_backward", ConvolutionRule, Convolution}};

}  // namespace

std::span<const OpRow> ConvolutionGradientRows() { return kRows; }

}  // namespace dynamo::graph::aten
