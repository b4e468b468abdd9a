// Ops over sliding windows of an image or a volume.

#include <algorithm>
#include <limits>

#include "graph/aten/ops/families.h"

namespace dynamo::graph::aten {
namespace {

// The windows along one dimension.
struct Axis {
  Size size;   // Of the input.
  Size count;  // Of windows, which is the size of the result.
  Size taps;   // In the longest window.
  Size stride = 1;
  Size padding = 0;
  Size dilation = 1;
  bool adaptive = false;  // The windows share out the input, so their lengths may differ by one.

  Size Start(Size window) const { return adaptive ? FloorDiv(window * size, count) : window * stride - padding; }
  Size End(Size window) const {
    return adaptive ? CeilDiv((window + 1) * size, count) : Start(window) + (taps - 1) * dilation + 1;
  }
};
using Axes = absl::InlinedVector<Axis, 3>;

// The sizes of the last `spatial` dimensions of argument 0.
Sizes SpatialSizes(const Args& args, int spatial) {
  Require(args.rank(0) == spatial + 1 || args.rank(0) == spatial + 2, "the tensor has the wrong rank");
  Cover(args.layout(0).elements() > 0, "the tensor is empty");
  return Part(args.sizes(0), args.rank(0) - spatial);
}

Axes Sliding(SizeSpan sizes, SizeSpan taps, SizeSpan stride, SizeSpan padding, SizeSpan dilation, bool ceil_mode) {
  Axes axes;
  for (int k = 0; k < std::ssize(sizes); ++k) {
    const auto entry = [&](SizeSpan values) { return PerDimension(values, static_cast<int>(sizes.size()))[k]; };
    Axis axis{sizes[k], 0, entry(taps), entry(stride), entry(padding), entry(dilation)};
    Require(axis.taps > 0 && axis.stride > 0 && axis.dilation > 0 && axis.padding >= 0, "the window is out of range");
    const Size slack = axis.size + axis.padding - axis.End(0);
    axis.count = (ceil_mode ? CeilDiv(slack, axis.stride) : FloorDiv(slack, axis.stride)) + 1;
    if (ceil_mode && axis.Start(axis.count - 1) >= axis.size) axis.count -= 1;
    Require(axis.count > 0, "the window is larger than the padded input");
    axes.push_back(axis);
  }
  return axes;
}

// (self, kernel_size, stride, padding, [dilation,] ceil_mode, ...)
template <int kSpatial, bool kDilated>
Axes PoolAxes(const Args& args) {
  const Axes axes = Sliding(SpatialSizes(args, kSpatial), args.Ints(1), args.Ints(args.Ints(2).empty() ? 1 : 2),
                            args.Ints(3), kDilated ? args.Ints(4) : Sizes{1}, args.Flag(kDilated ? 5 : 4));
  for (const Axis& axis : axes) {
    Require(axis.padding * 2 <= axis.taps, "the padding is wider than half the window");
    Require(kDilated || kSpatial == 2 || axis.taps <= axis.size, "the window is larger than the input");
    Cover(axis.dilation <= axis.size, "a window may miss the input");
  }
  return axes;
}

// (self, output_size)
template <int kSpatial>
Axes AdaptiveAxes(const Args& args) {
  const Sizes sizes = SpatialSizes(args, kSpatial);
  const Sizes counts = args.Ints(1);
  Require(counts.size() == sizes.size(), "the output size has the wrong length");
  Axes axes;
  for (int k = 0; k < kSpatial; ++k) {
    Cover(counts[k] > 0, "the result is empty");
    const Size share = FloorDiv(sizes[k], counts[k]);
    const Size rest = Mod(sizes[k], counts[k]);
    // A window gains a tap at each end that falls inside an element.
    const Size taps = rest == 0 ? share : Min(share + (Mod(counts[k], rest) == 0 ? 1 : 2), sizes[k]);
    axes.push_back({.size = sizes[k], .count = counts[k], .taps = taps, .stride = share, .adaptive = rest != 0});
  }
  return axes;
}

Layout PooledLayout(const Args& args, const Axes& axes, bool keeps_format) {
  const int leading = args.rank(0) - static_cast<int>(axes.size());
  Sizes sizes = Part(args.sizes(0), 0, leading);
  for (const Axis& axis : axes) sizes.push_back(axis.count);
  const MemoryFormat format = keeps_format ? SuggestedFormat(args.layout(0)) : MemoryFormat::kContiguous;
  Cover(leading == 2 || format == MemoryFormat::kContiguous,
        "a volume without a batch looks like channels-last images");
  const bool is_lone_volume = keeps_format && leading == 1 && axes.size() == 3;
  if (is_lone_volume && !IsContiguous(args.layout(0)) &&
      IsContiguous(Unsqueezed(args.layout(0), 0), MemoryFormat::kChannelsLast3d)) {
    sizes.insert(sizes.begin(), 1);
    return Selected(InFormat(sizes, MemoryFormat::kChannelsLast3d), 0, 0);
  }
  return InFormat(sizes, format);
}

// The elements of each window, along one more trailing dimension per axis. Taps outside `x` read `outside`, and those
// past the end of a short adaptive window repeat its last element.
Expr Windows(Expr x, const Axes& axes, Scalar outside) {
  const int rank = x.rank();
  const int leading = rank - static_cast<int>(axes.size());
  Sizes sizes = Part(x.sizes(), 0, leading);
  for (const Axis& axis : axes) sizes.push_back(axis.count);
  for (const Axis& axis : axes) sizes.push_back(axis.taps);
  const Sizes here = Coordinates(sizes);
  Sizes coordinates = Part(here, 0, rank);
  Sizes low(rank);
  Sizes high(rank);
  for (int dim = leading; dim < rank; ++dim) {
    const Axis& axis = axes[dim - leading];
    low[dim] = axis.padding;
    high[dim] = Max(axis.End(axis.count - 1) - axis.size, 0);
    coordinates[dim] = axis.Start(here[dim]) + axis.padding + here[rank + dim - leading] * axis.dilation;
    if (axis.adaptive) coordinates[dim] = Min(coordinates[dim], axis.End(here[dim]) - 1);
  }
  return x.Sibling(x.builder().Pad(x.id(), low, high, outside)).Reindex(sizes, coordinates);
}

// The dimensions of Windows() that run over the taps.
Dims TapDims(const Expr& windows, const Axes& axes) {
  return DimRange(windows.rank() - static_cast<int>(axes.size()), windows.rank());
}

using AxesRule = Axes (*)(const Args&);

template <AxesRule kAxes, DTypeSet kTypes, bool kKeepsFormat = true>
Results MaxPoolRule(const Args& args) {
  Cover(Contains(kTypes, args.dtype(0)), "the dtype is unusual for this op");
  const Layout layout = PooledLayout(args, kAxes(args), kKeepsFormat);
  const Size positions = Product(Part(args.sizes(0), args.rank(0) - static_cast<int>(kAxes(args).size())));
  Cover(IsFloat(args.dtype(0)) || SuggestedFormat(args.layout(0)) == MemoryFormat::kContiguous ||
            positions <= Scalar::Highest(args.dtype(0)).AsInt(),
        "with channels last, eager counts positions in the tensor's own dtype");
  return {Fresh(args.dtype(0), layout), Fresh(DType::kI64, layout)};
}

Values MaxPoolOver(const Site& site, const Axes& axes) {
  constexpr std::int64_t kNowhere = std::numeric_limits<std::int64_t>::max();
  const Expr x = site.Wide(0);
  const Expr windows = Windows(x, axes, Scalar::Lowest(x.dtype()));
  const Dims taps = TapDims(windows, axes);
  const Expr greatest = windows.Reduce(ReduceKind::kMax, taps);

  // Eager reports the last NaN, or else the first greatest element.
  const Sizes plane = Part(x.sizes(), x.rank() - static_cast<int>(axes.size()));
  const Expr numbers = site.Positions({Product(plane)}, 0).Reshape(plane);
  const Expr positions = Windows(numbers, axes, Scalar::FromInt(kNowhere));
  const Expr first = Where(Eq(windows, greatest), positions, Size(kNowhere)).Reduce(ReduceKind::kMin, taps);
  const Expr last_nan = Where(IsNan(windows), positions, -1).Reduce(ReduceKind::kMax, taps);
  return {greatest, Where(IsNan(greatest), last_nan, first)};
}

template <AxesRule kAxes>
Values MaxPool(const Site& site) {
  return MaxPoolOver(site, kAxes(site));
}

// (self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override), or (self, output_size)
template <AxesRule kAxes, DTypeSet kTypes = kAnyFloat, bool kKeepsFormat = true>
Results AveragePoolRule(const Args& args) {
  Cover(Contains(kTypes, args.dtype(0)), "the dtype is unusual for this op");
  Require(!args.Has(6) || args.Int(6) != 0, "the divisor is zero");
  return {Fresh(args.dtype(0), PooledLayout(args, kAxes(args), kKeepsFormat))};
}

Values AveragePoolOver(const Site& site, const Axes& axes) {
  Builder& builder = site.builder();
  Expr windows = Windows(site.Wide(0), axes, Scalar::FromInt(0));
  const int spatial = static_cast<int>(axes.size());
  const Sizes sizes = Part(windows.sizes(), windows.rank() - 2 * spatial);
  const Sizes here = Coordinates(sizes);
  Size divisor = 1;
  for (int k = 0; k < spatial; ++k) {
    const Axis& axis = axes[k];
    const Size margin = site.Flag(5) ? axis.padding : 0;
    const Size length = Min(axis.End(here[k]), axis.size + margin) - Max(axis.Start(here[k]), -margin);
    if (axis.adaptive) windows = Where(site.Wrap(builder.Iota(length - here[spatial + k], sizes)) > 0, windows, 0);
    divisor *= length;
  }
  if (site.Has(6)) divisor = site.Int(6);
  const Expr divisors = site.Wrap(builder.Iota(divisor, Join(Part(sizes, 0, spatial), Sizes(spatial, 1))));
  return {windows.Sum(TapDims(windows, axes)) / divisors.To(windows.dtype())};
}

template <AxesRule kAxes>
Values AveragePool(const Site& site) {
  return AveragePoolOver(site, kAxes(site));
}

// (self, kernel_size, dilation, padding, stride)
Axes PatchAxes(const Args& args) {
  for (int i = 1; i <= 4; ++i) Require(args.Ints(i).size() == 2, "a parameter does not have two entries");
  return Sliding(SpatialSizes(args, 2), args.Ints(1), args.Ints(4), args.Ints(3), args.Ints(2), false);
}

Results PatchesRule(const Args& args) {
  const Axes axes = PatchAxes(args);
  Sizes sizes = Join(Part(args.sizes(0), 0, args.rank(0) - 2), {axes[0].count * axes[1].count});
  sizes[args.rank(0) - 3] *= axes[0].taps * axes[1].taps;
  return {Contiguous(args.RequireType(0, kAnyFloat | kBools), sizes)};
}

Values Patches(const Site& site) {
  const Expr windows = Windows(site.Read(0), PatchAxes(site), Scalar::FromInt(0));
  Dims order = DimRange(0, windows.rank());
  std::rotate(order.end() - 4, order.end() - 2, order.end());
  return {site.Wrap(site.builder().Permute(windows.id(), order))};
}

constexpr OpRow kRows[] = {
    {"max_pool2d_with_indices", MaxPoolRule<PoolAxes<2, true>, kNumbers>, MaxPool<PoolAxes<2, true>>},
    {"max_pool3d_with_indices", MaxPoolRule<PoolAxes<3, true>, kAnyFloat>, MaxPool<PoolAxes<3, true>>},
    {"adaptive_max_pool2d", MaxPoolRule<AdaptiveAxes<2>, kAnyFloat>, MaxPool<AdaptiveAxes<2>>},
    {"adaptive_max_pool3d", MaxPoolRule<AdaptiveAxes<3>, kAnyFloat, false>, MaxPool<AdaptiveAxes<3>>},
    {"avg_pool2d", AveragePoolRule<PoolAxes<2, false>>, AveragePool<PoolAxes<2, false>>},
    {"avg_pool3d", AveragePoolRule<PoolAxes<3, false>, kFloats, false>, AveragePool<PoolAxes<3, false>>},
    {"_adaptive_avg_pool2d", AveragePoolRule<AdaptiveAxes<2>>, AveragePool<AdaptiveAxes<2>>},
    {"_adaptive_avg_pool3d", AveragePoolRule<AdaptiveAxes<3>, kAnyFloat, false>, AveragePool<AdaptiveAxes<3>>},
    {"im2col", PatchesRule, Patches},
};

}  // namespace

std::span<const OpRow> PoolingRows() { return kRows; }

}  // namespace dynamo::graph::aten
