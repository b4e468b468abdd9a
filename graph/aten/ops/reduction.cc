// Ops that combine the elements along dimensions: reductions, running totals and order statistics.

#include <algorithm>
#include <cmath>

#include "graph/aten/ops/families.h"

namespace dynamo::graph::aten {
namespace {

using enum ReduceKind;

// The dimensions that argument `i` names, ascending. None, or an empty list, names them all.
Dims ReducedDims(const Args& args, int i) {
  Dims dims = args.Has(i) ? WrapDims(args.Ints(i), args.rank(0)) : Dims{};
  if (dims.empty() || args.rank(0) == 0) return DimRange(0, args.rank(0));
  std::ranges::sort(dims);
  return dims;
}

Size Count(const Args& args, DimSpan dims) { return Permuted(args.layout(0), dims).elements(); }

Result Reduced(const Args& args, DType dtype, DimSpan dims, bool keep_dims) {
  Sizes sizes;
  for (int dim = 0; dim < args.rank(0); ++dim) {
    const bool reduced = std::ranges::count(dims, dim) != 0;
    if (!reduced || keep_dims) sizes.push_back(reduced ? 1 : args.sizes(0)[dim]);
  }
  return Contiguous(dtype, sizes);
}

// Where an overload has its arguments. One that it lacks is at a position past the end.
struct Signature {
  int dims = kAbsent;
  int keep_dims = kAbsent;
  int dtype = kAbsent;

  static constexpr int kAbsent = 16;
};
constexpr Signature kWhole = {.dtype = 1};
constexpr Signature kAlongDims = {1, 2, 3};

Results ReducedAs(const Args& args, Signature signature, DType dtype) {
  return {Reduced(args, dtype, ReducedDims(args, signature.dims), args.Flag(signature.keep_dims))};
}

DType TotalType(const Args& args, int i) {
  return args.DTypeOr(i, IsFloat(args.dtype(0)) ? args.dtype(0) : DType::kI64);
}

// The operand in the result's type, as eager converts it before it accumulates.
Expr Converted(const Site& site) { return site.Read(0).To(site.result_dtype()).Wide(); }

template <Signature kSignature>
Results TotalRule(const Args& args) {
  return ReducedAs(args, kSignature, TotalType(args, kSignature.dtype));
}

template <Signature kSignature, ReduceKind kKind>
Values Total(const Site& site) {
  return {Converted(site).Reduce(kKind, ReducedDims(site, kSignature.dims))};
}

Values NanSum(const Site& site) {
  const Expr x = site.Wide(0);
  Cover(IsFloat(site.result_dtype()) || !IsFloat(x.dtype()), "eager first makes infinities finite");
  return {Where(IsNan(x), 0, x).To(site.result_dtype()).Wide().Sum(ReducedDims(site, 1))};
}

template <Signature kSignature>
Results MeanRule(const Args& args) {
  const DType dtype = args.DTypeOr(kSignature.dtype, args.dtype(0));
  Require(IsFloat(dtype), "a mean needs a float type");
  return ReducedAs(args, kSignature, dtype);
}

template <Signature kSignature>
Values Mean(const Site& site) {
  return {site.Read(0).To(ComputeType(site.result_dtype())).Mean(ReducedDims(site, kSignature.dims))};
}

// (self, dims, keepdim), for reductions that have no identity.
Result Extremum(const Args& args, DType dtype) {
  const Dims dims = ReducedDims(args, 1);
  Require(Count(args, dims) > 0, "there is no element to choose");
  return Reduced(args, dtype, dims, args.Flag(2));
}

Results ValueRule(const Args& args) { return {Extremum(args, args.dtype(0))}; }

Results TwoValuesRule(const Args& args) { return Results(2, Extremum(args, args.dtype(0))); }

Results PositionRule(const Args& args) {
  args.RequireType(0, kNumbers);
  return {Extremum(args, DType::kI64)};
}

Results ValueAndPositionRule(const Args& args) { return {Extremum(args, args.dtype(0)), Extremum(args, DType::kI64)}; }

template <ReduceKind... kKinds>
Values Extrema(const Site& site) {
  const Expr x = site.Wide(0).Reshape(AtLeast1d(site.sizes(0)));
  return {x.Reduce(kKinds, site.rank(0) == 0 ? Dims{0} : ReducedDims(site, 1))...};
}

// Unlike the other reductions, these take an empty list to mean no dimension.
Dims LogicalDims(const Args& args) { return args.IsList(1) && args.Ints(1).empty() ? Dims{} : ReducedDims(args, 1); }

Results LogicalRule(const Args& args) {
  return {Reduced(args, args.dtype(0) == DType::kU8 ? DType::kU8 : DType::kBool, LogicalDims(args), args.Flag(2))};
}

template <ReduceKind kKind>
Values Logical(const Site& site) {
  return {site.Read(0).To(DType::kBool).Reduce(kKind, LogicalDims(site))};
}

Results CountNonzeroRule(const Args& args) { return ReducedAs(args, {.dims = 1}, DType::kI64); }

Values CountNonzero(const Site& site) {
  return {site.Read(0).To(DType::kBool).To(DType::kI64).Sum(ReducedDims(site, 1))};
}

double Correction(const Args& args) { return args.Has(2) ? args.Float(2) : 1; }

bool HasDegreesOfFreedom(const Args& args) {
  constexpr double kBeyondAnyCount = 0x1p60;
  const double correction = std::max(Correction(args), -1.0);
  return correction < kBeyondAnyCount &&
         Count(args, ReducedDims(args, 1)) > static_cast<std::int64_t>(std::floor(correction));
}

Operand DegreesOfFreedom(const Site& site, DType dtype) {
  const Size count = Count(site, ReducedDims(site, 1));
  if (count.is_constant()) return static_cast<double>(count.constant()) - Correction(site);
  return (site.ValueOf(count).To(DType::kF64) - Correction(site)).To(dtype);
}

template <int kResults>
Results SpreadRule(const Args& args) {
  Require(HasDegreesOfFreedom(args) && args.layout(0).elements() > 0, "eager warns of too few degrees of freedom");
  return Results(kResults, Reduced(args, args.RequireType(0, kAnyFloat), ReducedDims(args, 1), args.Flag(3)));
}

// Gives the mean second, for the ops that return it.
template <bool kRoot>
Values Spread(const Site& site) {
  const Dims dims = ReducedDims(site, 1);
  const Expr x = site.Wide(0);
  // Measuring from the first element keeps the rounding of a large mean out of a small spread.
  Sizes first = Coordinates(x.sizes());
  for (int dim : dims) first[dim] = 0;
  const Expr shifted = x - x.Reindex(x.sizes(), first);
  const Expr deviation = shifted - shifted.Mean(dims);
  const Expr variance = (deviation * deviation).Sum(dims) / DegreesOfFreedom(site, x.dtype());
  return {kRoot ? Sqrt(variance) : variance, x.Mean(dims)};
}

Results LogSumExpRule(const Args& args) {
  Require(!args.Ints(1).empty(), "logsumexp needs a dimension");
  return ReducedAs(args, {1, 2}, IsFloat(args.dtype(0)) ? args.dtype(0) : args.default_dtype());
}

Values LogSumExpBody(const Site& site) { return {LogSumExp(Converted(site), ReducedDims(site, 1))}; }

double NormOrder(const Args& args) { return args.Has(1) ? args.Float(1) : 2; }

Results NormRule(const Args& args) {
  const DType dtype = args.DTypeOr(4, args.RequireType(0, kAnyFloat));
  Require(Promote(args.dtype(0), dtype) == dtype, "the dtype would narrow the tensor");
  Cover(args.layout(0).elements() > 0 && !std::isnan(NormOrder(args)), "the tensor is empty");
  return ReducedAs(args, {2, 3}, dtype);
}

Values Norm(const Site& site) {
  const Dims dims = ReducedDims(site, 2);
  const double order = NormOrder(site);
  const Expr x = Converted(site);
  if (order == 0) return {Ne(x, 0).To(x.dtype()).Sum(dims)};
  // Eager spares a lone element the powers, which may overflow, but only in a tensor that has dimensions.
  if (order == 1 || (x.rank() > 0 && x.Count(dims) == 1)) return {Abs(x).Sum(dims)};
  if (order == 2) return {Sqrt((x * x).Sum(dims))};
  if (std::isinf(order)) return {Abs(x).Reduce(order > 0 ? kMax : kMin, dims)};
  Cover(x.rank() > 0, "only some overloads spare a tensor without dimensions");
  return {Pow(Pow(Abs(x), order).Sum(dims), 1 / order)};
}

Results TraceRule(const Args& args) {
  Require(args.rank(0) == 2, "expected a matrix");
  args.RequireType(0, kIntegers | kFloats);
  return {Contiguous(TotalType(args, 1), {})};
}

Values Trace(const Site& site) {
  const Size length = Min(site.sizes(0)[0], site.sizes(0)[1]);
  return {Converted(site).Reindex({length}, Sizes(2, Coordinate(0, length))).Sum({0})};
}

Results RunningRule(const Args& args) {
  args.Dim(1);
  Require(TotalType(args, 2) != DType::kBool, "bools have no running total");
  return {Contiguous(TotalType(args, 2), args.sizes(0))};
}

template <ReduceKind kKind>
Values Running(const Site& site) {
  if (site.rank(0) == 0) return {site.Read(0)};
  constexpr std::int64_t kLongestOnCuda = 1 << 15;
  Cover(!site.OnCuda() || HintOf(site.sizes(0)[site.Dim(1)]) <= kLongestOnCuda,
        "generated code gives a row only one block");
  return {site.Wrap(site.builder().Scan(kKind, Converted(site).id(), site.Dim(1)))};
}

Results RunningExtremumRule(const Args& args) {
  args.Dim(1);
  return {Contiguous(args.dtype(0), args.sizes(0)), Contiguous(DType::kI64, args.sizes(0))};
}

template <int kDim>
Results SortRule(const Args& args) {
  args.Dim(kDim);
  return {Fresh(args.dtype(0), Preserved(args.layout(0))), Fresh(DType::kI64, Preserved(args.layout(0)))};
}

Results TopKRule(const Args& args) {
  const int dim = args.Dim(2);
  const Size count = args.Extent(1);
  Require(count >= 0 && count <= AtLeast1d(args.sizes(0))[dim], "k is out of range");
  const Sizes sizes = args.rank(0) == 0 ? Sizes{} : With(args.sizes(0), dim, count);
  return {Contiguous(args.RequireType(0, kNumbers), sizes), Contiguous(DType::kI64, sizes)};
}

Results KthValueRule(const Args& args) {
  Require(args.Int(1) >= 1 && args.Int(1) <= AtLeast1d(args.sizes(0))[args.Dim(2)], "k is out of range");
  const Dims dims = ReducedDims(args, 2);
  return {Reduced(args, args.RequireType(0, kNumbers), dims, args.Flag(3)),
          Reduced(args, DType::kI64, dims, args.Flag(3))};
}

Results MedianRule(const Args& args) {
  args.RequireType(0, kNumbers);
  return args.Has(1) ? ValueAndPositionRule(args) : Results{Contiguous(args.dtype(0), {})};
}

Results AssertRule(const Args& args) {
  Require(args.layout(0).elements() == 1, "the tensor does not have exactly one element");
  return {};
}

Values Assert(const Site& site) {
  Check(site.Read(0).To(DType::kBool));
  return {};
}

constexpr OpRow kRows[] = {
    {"_assert_async _assert_async.msg", AssertRule, Assert},
    {"sum", TotalRule<kWhole>, Total<kWhole, kSum>},
    {"sum.dim_IntList sum.IntList_out", TotalRule<kAlongDims>, Total<kAlongDims, kSum>},
    {"nansum", TotalRule<kAlongDims>, NanSum},
    {"prod", TotalRule<kWhole>, Total<kWhole, kProd>},
    {"prod.dim_int", TotalRule<kAlongDims>, Total<kAlongDims, kProd>},
    {"mean", MeanRule<kWhole>, Mean<kWhole>},
    {"mean.dim mean.out", MeanRule<kAlongDims>, Mean<kAlongDims>},
    {"max amax amax.out", ValueRule, Extrema<kMax>},
    {"min amin amin.out", ValueRule, Extrema<kMin>},
    {"aminmax", TwoValuesRule, Extrema<kMin, kMax>},
    {"argmax", PositionRule, Extrema<kArgMax>},
    {"argmin", PositionRule, Extrema<kArgMin>},
    {"max.dim", ValueAndPositionRule, Extrema<kMax, kArgMax>},
    {"min.dim", ValueAndPositionRule, Extrema<kMin, kArgMin>},
    {"any any.dim any.dims", LogicalRule, Logical<kAny>},
    {"all all.dim all.dims", LogicalRule, Logical<kAll>},
    {"count_nonzero count_nonzero.dim_IntList", CountNonzeroRule, CountNonzero},
    {"var.correction", SpreadRule<1>, Spread<false>},
    {"std.correction", SpreadRule<1>, Spread<true>},
    {"var_mean.correction", SpreadRule<2>, Spread<false>},
    {"std_mean.correction", SpreadRule<2>, Spread<true>},
    {"logsumexp", LogSumExpRule, LogSumExpBody},
    {"linalg_vector_norm norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype", NormRule, Norm},
    {"trace", TraceRule, Trace},
    {"cumsum cumsum_", RunningRule, Running<kSum>},
    {"cumprod cumprod_", RunningRule, Running<kProd>},

    {"cummax cummin", RunningExtremumRule},
    {"sort", SortRule<1>},
    {"sort.stable", SortRule<2>},
    {"topk", TopKRule},
    {"kthvalue", KthValueRule},
    {"median median.dim nanmedian nanmedian.dim", MedianRule},
};

}  // namespace

std::span<const OpRow> ReductionRows() { return kRows; }

}  // namespace dynamo::graph::aten
