// The modes of `interpolate`, each of which works on one dimension at a time, and `grid_sample`.

#include <algorithm>
#include <cmath>

#include "graph/aten/ops/families.h"
#include "graph/aten/ops/subscript.h"

namespace dynamo::graph::aten {
namespace {

// One dimension of a call (self, output_size, [align_corners,] scales...).
struct Axis {
  int dim;
  Size from;
  Size to;
  std::optional<double> scale;  // The factor that the user gave, which eager prefers to `to / from`.

  // How far apart the result's elements lie in the input, rounded as eager's kernel for `dtype` does.
  double Step(DType dtype) const {
    const double step = scale ? 1 / *scale : static_cast<double>(from.constant()) / static_cast<double>(to.constant());
    return Scalar::FromDouble(step, dtype).AsDouble();
  }
};

std::vector<Axis> ReadAxes(const Args& args) {
  const Sizes sizes = args.Ints(1);
  const int spatial = static_cast<int>(sizes.size());
  std::vector<Axis> axes;
  for (int k = 0; k < spatial; ++k) {
    const int scale = args.count() - spatial + k;
    Axis& axis = axes.emplace_back(Axis{k + 2, args.sizes(0)[k + 2], sizes[k], std::nullopt});
    if (args.Has(scale) && args.Float(scale) > 0) axis.scale = args.Float(scale);
  }
  return axes;
}

template <int kSpatial>
Results ResampleRule(const Args& args) {
  const Sizes sizes = args.Ints(1);
  Require(std::ssize(sizes) == kSpatial && args.rank(0) == kSpatial + 2, "the tensor or the size has the wrong rank");
  Require(std::ranges::all_of(sizes, [](Size size) { return size > 0; }), "a size is not positive");
  Cover(args.layout(0).elements() > 0 && IsFloat(args.dtype(0)), "the tensor is empty or not of floats");
  return {Fresh(args.dtype(0), InFormat(Join(Part(args.sizes(0), 0, 2), sizes), SuggestedFormat(args.layout(0))))};
}

// Eager's kernels disagree on whether a given scale counts where the size stays or doubles.
void CoverScale(const Axis& axis) {
  const double implied = Axis{axis.dim, axis.from, axis.to, std::nullopt}.Step(DType::kF64);
  Cover((implied != 1 && implied != 0.5) || axis.Step(DType::kF64) == implied, "the scale contradicts the size");
}

// The elements at `position`, a float vector of whole numbers, clamped to the ends.
Expr Sample(Expr x, const Axis& axis, Expr position) {
  const Sizes sizes = With(x.sizes(), axis.dim, axis.to);
  const Expr index = position.To(DType::kI64).Along(axis.dim, x.rank()).Expand(sizes);
  return Gather(x, {sizes, With(Coordinates(sizes), axis.dim, 0), {axis.dim}, {index.id()}});
}

// Whether eager's rounded arithmetic picks the same elements as exact arithmetic, which needs no table of indices.
bool PicksExactly(const Axis& axis, int half_steps) {
  const auto step = static_cast<float>(axis.Step(DType::kF32));
  for (std::int64_t i = 0; i < axis.to; ++i) {
    const float rounded = std::floor(static_cast<float>(2 * i + half_steps) / 2 * step);
    if (FloorDiv((i * 2 + half_steps) * axis.from, axis.to * 2) != static_cast<std::int64_t>(rounded)) return false;
  }
  return true;
}

// `kHalfSteps` is 1 for the mode "nearest-exact", which measures from the centres of the elements.
template <int kHalfSteps>
Values Nearest(const Site& site) {
  Expr x = site.Read(0);
  for (const Axis& axis : ReadAxes(site)) {
    CoverScale(axis);
    const Sizes sizes = With(x.sizes(), axis.dim, axis.to);
    if (PicksExactly(axis, kHalfSteps)) {
      const Size source = FloorDiv((Coordinate(axis.dim, axis.to) * 2 + kHalfSteps) * axis.from, axis.to * 2);
      x = x.Reindex(sizes, With(Coordinates(sizes), axis.dim, source));
    } else {
      Cover(x.dtype() != DType::kF64, "eager's kernels for f64 round the positions in different ways");
      const Expr position = site.Positions({axis.to}, 0).To(DType::kF32) + 0.5 * kHalfSteps;
      x = Sample(x, axis, position * axis.Step(DType::kF32));
    }
  }
  return {x};
}

// Where each element of the result lies in the input.
Expr SourcePositions(const Site& site, const Axis& axis, DType dtype) {
  CoverScale(axis);
  const Expr position = site.Positions({axis.to}, 0).To(dtype);
  if (!site.Flag(2)) return (position + 0.5) * axis.Step(dtype) - 0.5;
  return position * (axis.to == 1 ? 0 : Axis{axis.dim, axis.from - 1, axis.to - 1, std::nullopt}.Step(dtype));
}

Values Linear(const Site& site) {
  Expr x = site.Wide(0);
  for (const Axis& axis : ReadAxes(site)) {
    const Expr position = AtLeast(SourcePositions(site, axis, x.dtype()), 0);
    const Expr below = AtMost(Apply(ScalarOp::kFloor, position), axis.from - 1);
    const Expr weight = AtMost(position - below, 1).Along(axis.dim, x.rank());
    x = Sample(x, axis, below) * (1 - weight) + Sample(x, axis, axis.from == axis.to ? below : below + 1) * weight;
  }
  return {x};
}

// Keys' cubic convolution kernel with a = -0.75, at a distance of up to 1 and from 1 to 2.
constexpr double kSharpness = -0.75;
Expr NearWeight(Expr t) { return ((kSharpness + 2) * t - (kSharpness + 3)) * t * t + 1; }
Expr FarWeight(Expr t) { return ((kSharpness * t - 5 * kSharpness) * t + 8 * kSharpness) * t - 4 * kSharpness; }

Values Cubic(const Site& site) {
  Expr x = site.Wide(0);
  for (const Axis& axis : ReadAxes(site)) {
    const Expr position = SourcePositions(site, axis, x.dtype());
    const Expr below = AtMost(Apply(ScalarOp::kFloor, position), axis.from - 1);
    const Expr t = AtMost(position - below, 1).Along(axis.dim, x.rank());
    const auto tap = [&](int offset) { return Sample(x, axis, below + offset); };
    x = tap(-1) * FarWeight(t + 1) + tap(0) * NearWeight(t) + tap(1) * NearWeight(1 - t) + tap(2) * FarWeight(2 - t);
  }
  return {x};
}

// (input, grid, interpolation, padding, align_corners)
Results GridSampleRule(const Args& args) {
  Require(args.rank(0) == 4 && args.rank(1) == 4, "the input or the grid has the wrong rank");
  const Sizes& grid = args.sizes(1);
  Require(args.sizes(0)[0] == grid[0] && grid[3] == 2, "the grid does not suit the input");
  Require(args.Int(2) >= 0 && args.Int(2) <= 2 && args.Int(3) >= 0 && args.Int(3) <= 2, "the mode is unknown");
  const DType dtype = args.RequireSameType({1});
  Cover(args.layout(0).elements() > 0 && (dtype == DType::kF32 || dtype == DType::kF64), "it is empty or narrow");
  return {Contiguous(dtype, {grid[0], args.sizes(0)[1], grid[1], grid[2]})};
}

constexpr OpRow kRows[] = {
    {"upsample_nearest1d", ResampleRule<1>, Nearest<0>},
    {"upsample_nearest2d", ResampleRule<2>, Nearest<0>},
    {"upsample_nearest3d", ResampleRule<3>, Nearest<0>},
    {"_upsample_nearest_exact1d", ResampleRule<1>, Nearest<1>},
    {"_upsample_nearest_exact2d", ResampleRule<2>, Nearest<1>},
    {"_upsample_nearest_exact3d", ResampleRule<3>, Nearest<1>},
    {"upsample_linear1d", ResampleRule<1>, Linear},
    {"upsample_bilinear2d", ResampleRule<2>, Linear},
    {"upsample_trilinear3d", ResampleRule<3>, Linear},
    {"upsample_bicubic2d", ResampleRule<2>, Cubic},
    {"grid_sampler_2d", GridSampleRule},
};

}  // namespace

std::span<const OpRow> ResamplingRows() { return kRows; }

}  // namespace dynamo::graph::aten
