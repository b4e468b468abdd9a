// Factories, fills, copies and conversions.

#include <algorithm>
#include <cmath>
#include <optional>

#include "graph/aten/ops/families.h"

namespace dynamo::graph::aten {
namespace {

// (sizes, options...), after a tensor that lends its dtype if `kSizes` is 1.
template <int kSizes>
Results Sized(const Args& args) {
  const DType dtype = args.OptionsTypeOr(kSizes + 1, kSizes == 0 ? args.default_dtype() : args.dtype(0));
  return {Fresh(dtype, InFormat(args.Ints(kSizes), args.FormatOr(kSizes + 5, MemoryFormat::kContiguous)))};
}

template <int kSizes>
Results Strided(const Args& args) {
  const Layout layout{args.Ints(kSizes), args.Ints(kSizes + 1), 0};
  Require(layout.sizes.size() == layout.strides.size(), "sizes and strides differ in length");
  Require(std::ranges::all_of(layout.strides, [](Size stride) { return stride >= 0; }), "a stride is negative");
  return {Fresh(args.OptionsTypeOr(kSizes + 2, kSizes == 0 ? args.default_dtype() : args.dtype(0)), layout)};
}

template <int kFormat>
Results LikeSelf(const Args& args) {
  return {Fresh(args.OptionsTypeOr(1, args.dtype(0)), args.LayoutLikeSelf(kFormat))};
}

Results Filled(const Args& args, int value, DType dtype, const Layout& layout) {
  args.RequireFits(value, dtype);
  return {Fresh(dtype, layout)};
}

Results Full(const Args& args) {
  return Filled(args, 1, args.OptionsTypeOr(2, args.CommonType(1, 2)), InFormat(args.Ints(0)));
}

Results FullLike(const Args& args) {
  return Filled(args, 1, args.OptionsTypeOr(2, args.dtype(0)), args.LayoutLikeSelf(6));
}

Results NewFull(const Args& args) {
  return Filled(args, 2, args.OptionsTypeOr(3, args.dtype(0)), InFormat(args.Ints(1)));
}

Results ScalarTensor(const Args& args) { return Filled(args, 0, args.OptionsTypeOr(1, args.default_dtype()), {}); }

Results Fill(const Args& args) {
  if (args.IsTensor(1)) {
    Require(args.rank(1) == 0, "the value has dimensions");
  } else if (args.Has(1)) {
    args.RequireFits(1, args.dtype(0));
  }
  return {Fresh(args.dtype(0), Preserved(args.layout(0)))};
}

Results Copy(const Args& args) {
  Require(ExpandsTo(args.OperandSizes(1), args.sizes(0)), "the source does not broadcast");
  return {Contiguous(args.dtype(0), args.sizes(0))};
}

Results Clone(const Args& args) { return {Fresh(args.dtype(0), args.LayoutLikeSelf(1))}; }

// Uninitialised memory reads as zeros, too.
Values Zeros(const Site& site) { return {site.Constant(0, site.result_dtype())}; }

Values Ones(const Site& site) { return {site.Constant(1, site.result_dtype())}; }

template <int kSource>
Values From(const Site& site) {
  return {site.Read(kSource)};
}

struct Progression {
  Scalar start;
  Scalar end;
  Scalar step;
  int options = 0;  // The position of the dtype.

  bool IsIntegral() const { return !IsFloat(start.dtype()) && !IsFloat(end.dtype()) && !IsFloat(step.dtype()); }
};

// Of the overload that has one. For a result of int64, a whole float does what the int does.
Scalar ReadStep(const Args& args) {
  const double step = args.Float(2);
  const bool is_whole = std::abs(step) < 0x1p31 && step == std::floor(step);
  return is_whole && args.OptionsTypeOr(3, DType::kF32) == DType::kI64
             ? Scalar::FromInt(static_cast<std::int64_t>(step))
             : args.Number(2);
}

// The overloads take (end), (start, end) or (start, end, step) before their four options.
Progression ReadProgression(const Args& args) {
  const int given = args.count() - 4;
  Cover(given >= 1 && given <= 3, "unknown overload");
  if (given == 1) return {Scalar::FromInt(0), args.Number(0), Scalar::FromInt(1), given};
  return {args.Number(0), args.Number(1), given == 3 ? ReadStep(args) : Scalar::FromInt(1), given};
}

// A progression of ints with a symbolic bound.
struct SymbolicProgression {
  Size start;
  Size step;
  Size count;
};

std::optional<SymbolicProgression> ReadSymbolicProgression(const Args& args) {
  const Dims given = DimRange(0, std::clamp(args.count() - 4, 0, 3));
  const auto is_whole = [&](int i) { return (i == 2 ? ReadStep(args).dtype() : args.NumberType(i)) == DType::kI64; };
  if (std::ranges::none_of(given, [&](int i) { return args.IsSymbolic(i); }) || !std::ranges::all_of(given, is_whole)) {
    return std::nullopt;
  }
  const Size start = given.size() == 1 ? 0 : args.Extent(0);
  const Size distance = args.Extent(given.size() == 1 ? 0 : 1) - start;
  const Size step = given.size() == 3 ? ReadStep(args).AsInt() : 1;
  Require((step > 0 && distance >= 0) || (step < 0 && distance <= 0), "the step leads away from the end");
  return SymbolicProgression{start, step, step > 0 ? CeilDiv(distance, step) : CeilDiv(-distance, -step)};
}

Results ArangeRule(const Args& args) {
  if (const std::optional<SymbolicProgression> symbolic = ReadSymbolicProgression(args)) {
    const DType dtype = args.OptionsTypeOr(args.count() - 4, DType::kI64);
    Require(dtype != DType::kBool, "the range is not supported");
    return {Contiguous(dtype, {symbolic->count})};
  }
  const Progression range = ReadProgression(args);
  const DType dtype = args.OptionsTypeOr(range.options, range.IsIntegral() ? DType::kI64 : args.default_dtype());
  const double start = range.start.AsDouble();
  const double end = range.end.AsDouble();
  const double step = range.step.AsDouble();
  Require(dtype != DType::kBool && std::isfinite(start) && std::isfinite(end), "the range is not supported");
  Require((step > 0 && end >= start) || (step < 0 && end <= start), "the step leads away from the end");
  Cover(IsFloat(dtype) || range.IsIntegral(), "eager truncates the bounds");
  const double count = std::ceil((end - start) / step);
  Cover(std::max({std::abs(start), std::abs(end), std::abs(step), count}) < 0x1p50, "doubles cannot count the steps");
  return {Contiguous(dtype, {static_cast<std::int64_t>(count)})};
}

Values Arange(const Site& site) {
  const Sizes& sizes = site.result_sizes();
  if (const std::optional<SymbolicProgression> symbolic = ReadSymbolicProgression(site)) {
    return {site.Wrap(site.builder().Iota(Coordinate(0, sizes[0]) * symbolic->step + symbolic->start, sizes))};
  }
  const Progression range = ReadProgression(site);
  if (!range.IsIntegral()) return {site.Positions(sizes, 0).To(DType::kF64) * range.step + range.start};
  return {site.Wrap(site.builder().Iota(Coordinate(0, sizes[0]) * range.step.AsInt() + range.start.AsInt(), sizes))};
}

template <int kOptions>
Results SpacedRule(const Args& args) {
  const DType dtype = args.OptionsTypeOr(kOptions, args.default_dtype());
  Require(dtype != DType::kBool, "bools cannot be spaced");
  for (int i : {0, 1}) RequireFits(args.Number(i), dtype);
  return {Contiguous(dtype, {args.Extent(2)})};
}

// Counting each half from its own end makes both ends exact.
Expr Spaced(const Site& site, DType dtype) {
  Cover(Contains(kFloats, site.result_dtype()), "eager rounds the steps in its own way");
  const Size count = site.result_sizes()[0];
  const Expr start = site.Read(0).To(dtype);
  const Expr end = site.Read(1).To(dtype);
  if (count == 1) return start;
  const Expr step = (end - start) / (count - 1);
  const Expr position = site.Positions({count}, 0);
  return Where(position < FloorDiv(count, 2), start + step * position.To(dtype),
               end - step * (count - 1 - position).To(dtype));
}

Results LogspaceRule(const Args& args) {
  Results results = SpacedRule<4>(args);
  if (args.Int(2) == 1) RequireFits(Scalar::FromDouble(std::pow(args.Float(3), args.Float(0))), results.front().dtype);
  return results;
}

template <int kOptions>
Results EyeRule(const Args& args) {
  return {Contiguous(args.OptionsTypeOr(kOptions, args.default_dtype()), {args.Extent(0), args.Extent(kOptions - 1)})};
}

Values Eye(const Site& site) {
  return {Eq(site.Positions(site.result_sizes(), 0), site.Positions(site.result_sizes(), 1))};
}

constexpr OpRow kRows[] = {
    {"empty.memory_format zeros", Sized<0>, Zeros},
    {"ones", Sized<0>, Ones},
    {"new_empty new_zeros", Sized<1>, Zeros},
    {"new_ones", Sized<1>, Ones},
    {"empty_strided", Strided<0>, Zeros},
    {"new_empty_strided", Strided<1>, Zeros},
    {"empty_like zeros_like", LikeSelf<5>, Zeros},
    {"ones_like", LikeSelf<5>, Ones},
    {"full", Full, From<1>},
    {"full_like", FullLike, From<1>},
    {"new_full", NewFull, From<2>},
    {"scalar_tensor", ScalarTensor, From<0>},
    {"arange arange.start arange.start_step", ArangeRule, Arange},
    {"linspace", SpacedRule<3>, [](const Site& site) { return Values{Spaced(site, site.result_dtype())}; }},
    {"logspace", LogspaceRule,
     [](const Site& site) { return Values{Apply(ScalarOp::kPow, site.Float(3), Spaced(site, DType::kF64))}; }},
    {"eye", EyeRule<1>, Eye},
    {"eye.m", EyeRule<2>, Eye},

    {"zero zero_", Fill, Zeros},
    {"fill.Scalar fill.Tensor fill_.Scalar fill_.Tensor", Fill, From<1>},
    {.names = "copy_", .rule = Copy, .body = From<1>, .elementwise = true},
    {"clone", Clone, From<0>},
    {"lift_fresh_copy", [](const Args& args) { return Results{Contiguous(args.dtype(0), args.sizes(0))}; }, From<0>},
    {"_to_copy", LikeSelf<6>, From<0>},
};

}  // namespace

std::span<const OpRow> CreationRows() { return kRows; }

}  // namespace dynamo::graph::aten
