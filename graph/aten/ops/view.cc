// Views, which only describe a layout, and the ops that copy one or overwrite one in a copy.

#include <algorithm>
#include <utility>

#include "graph/aten/ops/families.h"

namespace dynamo::graph::aten {
namespace {

// Derives a view's layout from `self`. Its parameters start at argument `first`.
using ViewRule = Layout (*)(const Args& args, const Layout& self, int first);

// Bounds the steps and strides that users choose, so that products of them cannot overflow.
constexpr std::int64_t kLongestStep = std::int64_t{1} << 40;

Result ViewOf(const Args& args, Layout layout) { return {Result::Kind::kView, 0, args.dtype(0), std::move(layout)}; }

template <ViewRule kRule>
Results View(const Args& args) {
  return {ViewOf(args, kRule(args, args.layout(0), 1))};
}

// The dimension that an op cuts along.
int CutDim(const Args& args, int i) {
  Require(args.rank(0) > 0, "the tensor has no dimension");
  return args.Dim(i);
}

Layout Same(const Args& /*args*/, const Layout& self, int /*first*/) { return self; }

Layout Reshape(const Args& args, const Layout& self, int first) {
  const std::optional<Layout> view = Viewed(self, InferSizes(args.Ints(first), self.elements()));
  if (!view) throw Invalid("the sizes do not suit the tensor's strides");
  return *view;
}

Layout AsStrided(const Args& args, const Layout& self, int first) {
  const Storage& storage = args.program().storage(args.tensor(0).storage);
  const bool has_offset = args.Has(first + 2);
  Require(!has_offset || storage.input < 0, "an input's place in its storage is not known");
  const Layout view{args.Ints(first), args.Ints(first + 1), has_offset ? args.Extent(first + 2) : self.offset};
  const auto is_modest = [](Size value) { return value >= 0 && HintOf(value) <= kLongestStep; };
  Require(view.sizes.size() == view.strides.size() && is_modest(view.offset) &&
              std::ranges::all_of(Join(view.sizes, view.strides), is_modest),
          "the sizes, strides or offset are out of range");
  const Layout& base = args.program().tensor(storage.base).layout;
  Require(view.elements() == 0 ||
              view.offset + StorageExtent(view.sizes, view.strides) <= StorageExtent(base.sizes, base.strides),
          "the view reaches outside the known part of the storage");
  return view;
}

Layout Expand(const Args& args, const Layout& self, int first) {
  Sizes sizes = args.Ints(first);
  const int added = static_cast<int>(sizes.size()) - self.rank();
  Require(added >= 0, "expand cannot drop dimensions");
  for (int dim = 0; dim < self.rank(); ++dim) {
    if (sizes[added + dim] == -1) sizes[added + dim] = self.sizes[dim];
  }
  Require(ExpandsTo(self.sizes, sizes), "only dimensions of size 1 expand");
  return Expanded(self, sizes);
}

Layout Permute(const Args& args, const Layout& self, int first) {
  const Dims order = WrapDims(args.Ints(first), self.rank());
  Require(std::ssize(order) == self.rank(), "the order does not name every dimension");
  return Permuted(self, order);
}

Layout Swapped(const Layout& self, int a, int b) {
  Dims order = DimRange(0, self.rank());
  if (a != b) std::swap(order[a], order[b]);
  return Permuted(self, order);
}

Layout Transpose(const Args& args, const Layout& self, int first) {
  return Swapped(self, args.Dim(first), args.Dim(first + 1));
}

Layout TransposeMatrix(const Args& /*args*/, const Layout& self, int /*first*/) {
  Require(self.rank() <= 2, "t() takes at most two dimensions");
  return Swapped(self, 0, self.rank() == 2 ? 1 : 0);
}

Layout Squeeze(const Args& args, const Layout& self, int first) {
  const Dims named = args.Has(first) ? WrapDims(args.Ints(first), self.rank()) : DimRange(0, self.rank());
  Dims kept;
  for (int dim = 0; dim < self.rank(); ++dim) {
    if (self.sizes[dim] != 1 || std::ranges::count(named, dim) == 0) kept.push_back(dim);
  }
  return Permuted(self, kept);
}

Layout Unsqueeze(const Args& args, const Layout& self, int first) {
  return Unsqueezed(self, WrapDim(args.Int(first), self.rank() + 1));
}

Layout Select(const Args& args, const Layout& self, int first) {
  const int dim = CutDim(args, first);
  const Size position = args.Extent(first + 1);
  Require(position >= -self.sizes[dim] && position < self.sizes[dim], "the index is out of range");
  return Selected(self, dim, position < 0 ? position + self.sizes[dim] : position);
}

Layout Slice(const Args& args, const Layout& self, int first) {
  const int dim = CutDim(args, first);
  const Size size = self.sizes[dim];
  const auto bound = [&](int i, Size otherwise) {
    const Size given = args.Has(i) ? args.Extent(i) : otherwise;
    return Min(Max(given < 0 ? given + size : given, 0), size);
  };
  const Size start = bound(first + 1, 0);
  const Size step = args.Extent(first + 3);
  Require(step > 0 && step <= kLongestStep, "the step is out of range");
  return Sliced(self, dim, start, CeilDiv(Max(bound(first + 2, size) - start, 0), step), step);
}

Layout Diagonal(const Args& args, const Layout& self, int first) {
  const Size offset = args.Extent(first);
  const int rows = args.Dim(first + 1);
  const int columns = args.Dim(first + 2);
  Require(rows != columns, "a diagonal needs two dimensions");
  const Size first_row = Max(-offset, 0);
  const Size first_column = Max(offset, 0);
  const Size length = Max(Min(self.sizes[rows] - first_row, self.sizes[columns] - first_column), 0);
  Layout view = Selected(Selected(self, std::max(rows, columns), 0), std::min(rows, columns), 0);
  if (length > 0) view.offset += first_row * self.strides[rows] + first_column * self.strides[columns];
  view.sizes.push_back(length);
  view.strides.push_back(self.strides[rows] + self.strides[columns]);
  return view;
}

Layout Unfold(const Args& args, const Layout& self, int first) {
  const int dim = args.Dim(first);
  const Size length = args.Extent(first + 1);
  const Size step = args.Extent(first + 2);
  const Size size = AtLeast1d(self.sizes)[dim];
  Require(length >= 0 && length <= size && step > 0 && step <= kLongestStep, "the window is out of range");
  Layout view = self.rank() == 0 ? self : Sliced(self, dim, 0, FloorDiv(size - length, step) + 1, step);
  view.sizes.push_back(length);
  view.strides.push_back(AtLeast1d(self.strides)[dim]);
  return view;
}

Results SplitInto(const Args& args, int dim, SizeSpan lengths) {
  Results pieces;
  Size start = 0;
  for (Size length : lengths) {
    pieces.push_back(ViewOf(args, Sliced(args.layout(0), dim, start, length)));
    start += length;
  }
  Require(start == args.sizes(0)[dim], "the lengths do not add up to the size");
  return pieces;
}

Results Split(const Args& args) {
  const int dim = CutDim(args, 2);
  const Size size = args.sizes(0)[dim];
  const Size length = Min(args.Extent(1), size);
  Require(length > 0 || (length == 0 && size == 0), "the length is not positive");
  Sizes lengths(size == 0 ? 1 : CeilDiv(size, length).constant(), length);
  lengths.back() = size - length * (std::ssize(lengths) - 1);
  return SplitInto(args, dim, lengths);
}

Results SplitWithSizes(const Args& args) { return SplitInto(args, CutDim(args, 2), args.Ints(1)); }

Results Unbind(const Args& args) {
  const int dim = CutDim(args, 1);
  Results pieces;
  for (std::int64_t position = 0; position < args.sizes(0)[dim].constant(); ++position) {
    pieces.push_back(ViewOf(args, Selected(args.layout(0), dim, position)));
  }
  return pieces;
}

using ViewsRule = Results (*)(const Args&);

template <ViewsRule kViews>
Results CopiesRule(const Args& args) {
  Results results = kViews(args);
  for (Result& result : results) result = Contiguous(result.dtype, result.layout.sizes);
  return results;
}

template <ViewsRule kViews>
Values Copies(const Site& site) {
  Values values;
  for (const Result& view : kViews(site)) {
    values.push_back(site.Read(Tensor{view.dtype, view.layout, site.tensor(0).storage}));
  }
  return values;
}

template <ViewsRule kViews>
constexpr OpRow CopyRow(std::string_view names) {
  return {names, CopiesRule<kViews>, Copies<kViews>};
}

template <ViewRule kRule>
Results OverwriteRule(const Args& args) {
  const Layout& self = args.layout(0);
  const Layout& base = args.program().tensor(args.program().storage(args.tensor(0).storage).base).layout;
  Cover(IsDense(self) && self.elements() == base.elements() && self.offset == 0, "eager copies the whole storage");
  Require(kRule(args, self, 2).sizes == args.sizes(1), "the source does not have the view's sizes");
  return {Fresh(args.dtype(0), self)};
}

template <ViewRule kRule>
Values Overwrite(const Site& site) {
  const Layout frame = InFormat(site.sizes(0));
  if (site.layout(1).elements() == 0) return {site.Read(0)};
  const Sizes coordinates = CoordinatesIn(frame, kRule(site, frame, 2));
  return {site.Wrap(site.builder().Scatter(site.Read(0).id(), site.Read(1).To(site.dtype(0)).id(), coordinates))};
}

constexpr OpRow kRows[] = {
    {"alias detach", View<Same>},
    {"view _unsafe_view", View<Reshape>},
    {"as_strided as_strided_ _reshape_alias", View<AsStrided>},
    {"expand", View<Expand>},
    {"permute", View<Permute>},
    {"transpose.int transpose_", View<Transpose>},
    {"t t_", View<TransposeMatrix>},
    {"squeeze squeeze.dim squeeze.dims squeeze_ squeeze_.dim squeeze_.dims", View<Squeeze>},
    {"unsqueeze unsqueeze_", View<Unsqueeze>},
    {"select.int", View<Select>},
    {"slice.Tensor", View<Slice>},
    {"diagonal", View<Diagonal>},
    {"unfold", View<Unfold>},
    {"split.Tensor unsafe_split.Tensor", Split},
    {"split_with_sizes unsafe_split_with_sizes", SplitWithSizes},
    {"unbind.int", Unbind},

    CopyRow<View<Same>>("alias_copy"),
    CopyRow<View<Expand>>("expand_copy"),
    CopyRow<View<Permute>>("permute_copy"),
    CopyRow<View<Transpose>>("transpose_copy.int"),
    CopyRow<View<TransposeMatrix>>("t_copy"),
    CopyRow<View<Squeeze>>("squeeze_copy squeeze_copy.dim squeeze_copy.dims"),
    CopyRow<View<Unsqueeze>>("unsqueeze_copy"),
    CopyRow<View<Diagonal>>("diagonal_copy"),
    CopyRow<View<Unfold>>("unfold_copy"),
    CopyRow<SplitWithSizes>("split_with_sizes_copy"),

    {"select_scatter", OverwriteRule<Select>, Overwrite<Select>},
    {"slice_scatter", OverwriteRule<Slice>, Overwrite<Slice>},
    {"diagonal_scatter", OverwriteRule<Diagonal>, Overwrite<Diagonal>},
};

}  // namespace

std::span<const OpRow> ViewRows() { return kRows; }

}  // namespace dynamo::graph::aten
