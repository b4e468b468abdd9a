// Ops that store or add elements by index. Where indices repeat, the last store wins, as in eager on one thread.

#include <algorithm>
#include <optional>
#include <vector>

#include "graph/aten/ops/families.h"
#include "graph/aten/ops/subscript.h"

namespace dynamo::graph::aten {
namespace {

bool IsMask(const Tensor* index) { return index != nullptr && index->dtype == DType::kBool; }

// The sizes under which the only index, if it is a mask, broadcasts against the tensor.
std::optional<Sizes> LoneMaskSizes(const Args& args) {
  const std::vector<const Tensor*> indices = args.OptionalTensors(1);
  if (indices.empty() || !IsMask(indices.back()) || std::ranges::count(indices, nullptr) + 1 != std::ssize(indices)) {
    return std::nullopt;
  }
  const Sizes& mask = indices.back()->layout.sizes;
  const int first = static_cast<int>(indices.size()) - 1;
  const int end = first + static_cast<int>(mask.size());
  Require(end <= args.rank(0) && Part(args.sizes(0), first, end) == mask, "the mask does not match the tensor");
  return Join(mask, Sizes(args.rank(0) - end, 1));
}

Results IndexPutRule(const Args& args) {
  args.RequireSameType({2});
  Cover(args.layout(0).elements() > 0, "the tensor is empty");
  if (std::ranges::any_of(args.OptionalTensors(1), IsMask)) {
    LoneMaskSizes(args);
  } else {
    Require(ExpandsTo(args.sizes(2), AdvancedIndex(args).sizes()), "the values do not broadcast to the selection");
  }
  return {Fresh(args.dtype(0), Preserved(args.layout(0)))};
}

// Whether the dimensions that move through memory do so from the longest step to the shortest.
bool IsInRowMajorOrder(const Layout& layout) {
  std::optional<Size> outer;
  for (int dim = 0; dim < layout.rank(); ++dim) {
    if (layout.sizes[dim] == 1 || layout.strides[dim] == 0) continue;
    if (outer && *outer <= layout.strides[dim]) return false;
    outer = layout.strides[dim];
  }
  return true;
}

// Eager visits an index of several dimensions in its operands' order in memory, which decides the last store.
bool StoresInRowMajorOrder(const Site& site) {
  std::vector<const Tensor*> indices = site.OptionalTensors(1);
  std::erase(indices, nullptr);
  const auto is_vector = [](const Tensor* index) { return index->layout.rank() <= 1; };
  const auto is_ordered = [](const Tensor* tensor) { return IsInRowMajorOrder(tensor->layout); };
  return std::ranges::all_of(indices, is_vector) ||
         (std::ranges::all_of(indices, is_ordered) && is_ordered(&site.tensor(2)));
}

Values IndexPut(const Site& site) {
  if (const std::optional<Sizes> mask_sizes = LoneMaskSizes(site)) {
    Cover(site.rank(2) == 0 && !site.Flag(3), "the values are spread by the mask's contents");
    return {Where(site.Read(*site.OptionalTensors(1).back()).Reshape(*mask_sizes), site.Read(2), site.Read(0))};
  }
  Cover(std::ranges::none_of(site.OptionalTensors(1), IsMask), "a mask is mixed with other indices");
  Cover(site.Flag(3) || StoresInRowMajorOrder(site), "another of two stores to one element would come last");
  const AdvancedIndex index(site);
  if (Product(index.sizes()) == 0) return {site.Read(0)};
  return {Scatter(site.Read(0), index.Lower(site), site.Read(2), site.Flag(3))};
}

// (self, dim, index, ...) with a vector of indices.
void RequireSlices(const Args& args) {
  args.Dim(1);
  Require(args.rank(2) <= 1, "the index is not a vector");
  Cover(args.layout(0).elements() > 0, "the tensor is empty");
}

Subscript Slices(const Site& site, Negatives negatives) {
  const Expr index = site.Read(2).Reshape({site.layout(2).elements()});
  return AlongDim(AtLeast1d(site.sizes(0)), site.Dim(1), index, negatives);
}

Results StoreSlicesRule(const Args& args) {
  RequireSlices(args);
  Cover(args.rank(0) > 0 && args.rank(3) > 0, "a tensor has no dimension");
  Require(args.sizes(3) == With(args.sizes(0), args.Dim(1), args.layout(2).elements()), "the source has other sizes");
  return {Contiguous(args.RequireSameType({3}), args.sizes(0))};
}

Results IndexCopyRule(const Args& args) {
  Require(args.dtype(2) == DType::kI64, "the index must be i64");
  return StoreSlicesRule(args);
}

Values IndexCopy(const Site& site) {
  return {Scatter(site.Read(0), Slices(site, Negatives::kFail), site.Read(3), false)};
}

Results IndexAddRule(const Args& args) {
  RequireIndexType(args, 2);
  Cover(IsFloat(args.dtype(0)) || args.Number(4).dtype() == DType::kI64, "alpha is of another category");
  Require(args.Number(4).dtype() != DType::kBool, "a bool alpha needs bool operands");
  RequireFits(args.Number(4), args.dtype(0));
  return StoreSlicesRule(args);
}

Values IndexAdd(const Site& site) {
  return {Scatter(site.Read(0), Slices(site, Negatives::kFail), Scaled(site.Wide(3), site.Number(4)), true)};
}

Results IndexFillRule(const Args& args) {
  Require(args.dtype(2) == DType::kI64, "the index must be i64");
  RequireSlices(args);
  RequireFillValue(args, 3);
  return {Fresh(args.dtype(0), Preserved(args.layout(0)))};
}

Values IndexFill(const Site& site) {
  return {Scatter(site.Read(0), Slices(site, Negatives::kCountFromEnd), FillValue(site, 3), false)};
}

Results ScatterRule(const Args& args) {
  Cover(args.layout(0).elements() > 0 && args.layout(2).elements() > 0, "a tensor is empty");
  RequirePerElementIndex(args);
  if (args.IsTensor(3)) {
    args.RequireSameType({3});
    const Sizes index = AtLeast1d(args.sizes(2));
    const Sizes source = AtLeast1d(args.sizes(3));
    Require(std::ranges::equal(index, source, [](Size a, Size b) { return a <= b; }), "the source is too small");
  } else {
    RequireFillValue(args, 3);
  }
  return {Contiguous(args.dtype(0), args.sizes(0))};
}

template <bool kAccumulate>
Values ScatterElements(const Site& site) {
  const Subscript at = PerElement(AtLeast1d(site.sizes(0)), site.Dim(1), site.Read(2));
  Expr source = site.Read(3);
  if (source.rank() > 0) source = source.Reindex(at.sizes, Coordinates(at.sizes));
  return {Scatter(site.Read(0), at, source, kAccumulate)};
}

Results ScatterReduceRule(const Args& args) {
  constexpr std::string_view kReductions[] = {"sum", "prod", "mean", "amax", "amin"};
  Cover(std::ranges::count(kReductions, args.Text(4)) != 0 && args.dtype(0) != DType::kBool, "another reduction");
  return ScatterRule(args);
}

Values ScatterReduce(const Site& site) {
  Cover(site.Text(4) == "sum" && site.Flag(5), "only sums are generated");
  return ScatterElements<true>(site);
}

Results MaskedScatterRule(const Args& args) {
  args.RequireType(1, kBools);
  return {Contiguous(args.RequireSameType({2}), Broadcast(args.sizes(0), args.sizes(1)))};
}

constexpr OpRow kRows[] = {
    {"index_put index_put_ _index_put_impl_", IndexPutRule, IndexPut},
    {"index_copy index_copy_", IndexCopyRule, IndexCopy},
    {"index_add index_add_", IndexAddRule, IndexAdd},
    {"index_fill.int_Scalar index_fill.int_Tensor index_fill_.int_Scalar index_fill_.int_Tensor", IndexFillRule,
     IndexFill},
    {"scatter.src scatter.value scatter_.src scatter_.value", ScatterRule, ScatterElements<false>},
    {"scatter_add scatter_add_", ScatterRule, ScatterElements<true>},
    {"scatter_reduce.two scatter_reduce_.two", ScatterReduceRule, ScatterReduce},
    {"masked_scatter masked_scatter_", MaskedScatterRule},
};

}  // namespace

std::span<const OpRow> ScatterRows() { return kRows; }

}  // namespace dynamo::graph::aten
