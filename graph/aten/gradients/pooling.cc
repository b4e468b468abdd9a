// The gradients of pooling over the last two dimensions. The arguments start with (gradient, input).

#include "absl/functional/function_ref.h"
#include "graph/aten/gradients/families.h"

namespace dynamo::graph::aten {
namespace {

constexpr int kSpatial = 2;

// The windows that may hold an element of the input, along one axis: `count` of them, counting down from `last`.
struct Candidates {
  Size last;
  Size count;
};

// For each element of the input, the windows that may hold it, along two more trailing dimensions. So each element's
// gradient is a sum of its own, and no two threads add to the same place.
class Coverage {
 public:
  // `candidates(k, position)` describes axis k, and `slack(k, position, window)` is negative unless the window holds
  // it.
  Coverage(const Site& site, absl::FunctionRef<Candidates(int, Size)> candidates,
           absl::FunctionRef<Size(int, Size, Size)> slack)
      : site_(site), leading_(site.rank(1) - kSpatial), sizes_(site.sizes(1)) {
    for (int k = 0; k < kSpatial; ++k) sizes_.push_back(candidates(k, 0).count);
    const Sizes here = Coordinates(sizes_);
    windows_ = Part(here, 0, leading_);
    for (int k = 0; k < kSpatial; ++k) {
      const Size position = here[leading_ + k];
      const Size window = candidates(k, position).last - here[leading_ + kSpatial + k];
      const Size last_window = site.sizes(0)[leading_ + k] - 1;
      slack_ = Min(Min(slack_, slack(k, position, window)), Min(window, last_window - window));
      windows_.push_back(Min(Max(window, 0), last_window));
    }
  }

  // `value`, which has the sizes of the pooled result, at each candidate.
  Expr Read(Expr value) const { return value.Reindex(sizes_, windows_); }
  // The input element's row-major number within its image.
  Expr Number() const {
    const Sizes here = Coordinates(sizes_);
    return site_.Wrap(site_.builder().Iota(here[leading_] * sizes_[leading_ + 1] + here[leading_ + 1], sizes_));
  }
  Expr Sum(Expr terms) const {
    const Expr holds = site_.Wrap(site_.builder().Iota(slack_, sizes_)) >= 0;
    return Where(holds, terms, 0).Sum(DimRange(leading_ + kSpatial, leading_ + 2 * kSpatial));
  }

 private:
  const Site& site_;
  int leading_;
  Sizes sizes_;
  Sizes windows_;
  Size slack_ = 0;
};

// (gradient, input, kernel_size, stride, padding, ...)
struct Sliding {
  Sliding(const Site& site, SizeSpan dilation)
      : reach(PerDimension(site.Ints(2), kSpatial)),
        stride(PerDimension(site.Ints(site.Ints(3).empty() ? 2 : 3), kSpatial)),
        padding(PerDimension(site.Ints(4), kSpatial)) {
    for (int k = 0; k < kSpatial; ++k) reach[k] = (reach[k] - 1) * PerDimension(dilation, kSpatial)[k] + 1;
  }

  Size Start(int k, Size window) const { return window * stride[k] - padding[k]; }
  Coverage Cover(const Site& site) const {
    return {site,
            [&](int k, Size position) -> Candidates {
              return {FloorDiv(position + padding[k], stride[k]), CeilDiv(reach[k], stride[k])};
            },
            [&](int k, Size position, Size window) { return Start(k, window) + reach[k] - 1 - position; }};
  }

  Sizes reach;
  Sizes stride;
  Sizes padding;
};

// (..., dilation, ceil_mode, indices)
Values MaxPool(const Site& site) {
  const Coverage coverage = Sliding(site, site.Ints(5)).Cover(site);
  // Narrow indices halve what the forward pass has to keep.
  const bool is_small = Product(Part(site.sizes(1), site.rank(1) - kSpatial)) <= SizeContext::kSizeRange.max;
  const DType dtype = is_small ? DType::kI32 : DType::kI64;
  const Expr chosen = Eq(coverage.Read(site.Read(7).To(dtype)), coverage.Number().To(dtype));
  return {coverage.Sum(Where(chosen, coverage.Read(site.Wide(0)), 0))};
}

// The gradient, divided by the product over the axes of `length(k, window)`.
Expr Shares(const Site& site, absl::FunctionRef<Size(int, Size)> length) {
  const Sizes counts = Part(site.sizes(0), site.rank(0) - kSpatial);
  const Sizes here = Coordinates(counts);
  const Expr gradient = site.Wide(0);
  return gradient /
         site.Wrap(site.builder().Iota(length(0, here[0]) * length(1, here[1]), counts)).To(gradient.dtype());
}

Size InputSize(const Site& site, int k) { return site.sizes(1)[site.rank(1) - kSpatial + k]; }

// (..., ceil_mode, count_include_pad, divisor_override)
Values AveragePool(const Site& site) {
  const Sliding windows(site, {1});
  const Expr shares = site.Has(7) ? site.Wide(0) / site.Number(7) : Shares(site, [&](int k, Size window) {
    const Size margin = site.Flag(6) ? windows.padding[k] : 0;
    const Size start = windows.Start(k, window);
    return Min(start + windows.reach[k], InputSize(site, k) + margin) - Max(start, -margin);
  });
  const Coverage coverage = windows.Cover(site);
  return {coverage.Sum(coverage.Read(shares))};
}

Values AdaptiveAveragePool(const Site& site) {
  const auto count = [&](int k) { return site.sizes(0)[site.rank(0) - kSpatial + k]; };
  const auto end = [&](int k, Size window) { return CeilDiv((window + 1) * InputSize(site, k), count(k)); };
  const Coverage coverage(
      site,
      [&](int k, Size position) -> Candidates {
        const Size size = InputSize(site, k);
        return {CeilDiv((position + 1) * count(k), size) - 1,
                Mod(size, count(k)) == 0 ? 1 : CeilDiv(count(k), size) + 1};
      },
      [&](int k, Size position, Size window) { return end(k, window) - 1 - position; });
  return {coverage.Sum(coverage.Read(Shares(
      site, [&](int k, Size window) { return end(k, window) - FloorDiv(window * InputSize(site, k), count(k)); })))};
}

constexpr OpRow kRows[] = {
    {"max_pool2d_with_indices_backward", GradientOf<1>, MaxPool},
    {"avg_pool2d_backward", GradientOf<1>, AveragePool},
    {"_adaptive_avg_pool2d_backward", GradientOf<1>, AdaptiveAveragePool},
};

}  // namespace

std::span<const OpRow> PoolingGradientRows() { return kRows; }

}  // namespace dynamo::graph::aten
