#include "graph/aten/layout.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "graph/aten/rejection.h"
#include "graph/aten/shape.h"

namespace dynamo::graph::aten {
namespace {

int RankOf(MemoryFormat format) { return format == MemoryFormat::kChannelsLast ? 4 : 5; }

// From the outermost dimension to the innermost.
Dims ChannelsLastOrder(int rank) {
  Dims order = DimRange(0, rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

bool IsDenseInOrder(const Layout& layout, DimSpan order) {
  Size expected = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    if (layout.sizes[*dim] != 1 && layout.strides[*dim] != expected) return false;
    expected *= layout.sizes[*dim];
  }
  return true;
}

// The dimensions longer than 1, by descending stride.
Dims ByStride(const Layout& layout) {
  Dims order;
  for (int dim = 0; dim < layout.rank(); ++dim) {
    if (layout.sizes[dim] > 1) order.push_back(dim);
  }
  std::ranges::sort(order, [&](int a, int b) { return layout.strides[a] > layout.strides[b]; });
  return order;
}

// Positive if the operands want `inner` further out than `outer`, negative if they want it where it is, and 0 if they
// have no opinion. A zero stride has none.
int Disorder(SizeSpan sizes, absl::Span<const Sizes> operands, int inner, int outer) {
  for (const Sizes& strides : operands) {
    if (strides[inner] == 0 || strides[outer] == 0) continue;
    if (strides[inner] != strides[outer]) return strides[inner] > strides[outer] ? 1 : -1;
    if (sizes[inner] > sizes[outer]) return 1;
  }
  return 0;
}

// From the outermost dimension to the innermost. Disorder() is no total order, so the result depends on the algorithm:
// as in eager, this is an insertion sort from the innermost dimension that looks past undecided pairs.
Dims PreferredOrder(SizeSpan sizes, absl::Span<const Sizes> operands) {
  const int rank = static_cast<int>(sizes.size());
  Dims order = DimRange(0, rank);
  for (int next = rank - 2; next >= 0; --next) {
    int moving = next;
    for (int inner = next + 1; inner < rank; ++inner) {
      const int disorder = Disorder(sizes, operands, order[inner], order[moving]);
      if (disorder < 0) break;
      if (disorder > 0) std::swap(order[inner], order[std::exchange(moving, inner)]);
    }
  }
  return order;
}

// When all operands have the result's sizes and agree on a dense layout, eager takes that without sorting.
std::optional<Layout> CommonLayout(SizeSpan sizes, absl::Span<const Layout> operands) {
  const auto all = [&](auto predicate) { return std::ranges::all_of(operands, predicate); };
  if (!all([&](const Layout& operand) { return SizeSpan(operand.sizes) == sizes; })) return std::nullopt;
  for (MemoryFormat format : {MemoryFormat::kContiguous, MemoryFormat::kChannelsLast}) {
    if (all([&](const Layout& operand) { return IsContiguous(operand, format); })) return InFormat(sizes, format);
  }
  const Layout& first = operands.front();
  if (IsDense(first) && all([&](const Layout& operand) { return operand.strides == first.strides; })) {
    return Preserved(first);
  }
  return std::nullopt;
}

struct Interval {
  Size begin;
  Size end;

  bool Misses(const Interval& other) const { return end <= other.begin || other.end <= begin; }
};

Interval Addresses(const Layout& layout) {
  return {layout.offset, layout.offset + StorageExtent(layout.sizes, layout.strides)};
}

// Bounds on the addresses modulo `modulus`.
Interval Residues(const Layout& layout, Size modulus) {
  Interval residues{Mod(layout.offset, modulus), Mod(layout.offset, modulus) + 1};
  for (int dim = 0; dim < layout.rank(); ++dim) {
    residues.end += Mod(layout.strides[dim], modulus) * (layout.sizes[dim] - 1);
  }
  return residues.end <= modulus ? residues : Interval{0, modulus};
}

}  // namespace

Layout InFormat(SizeSpan sizes, MemoryFormat format) {
  if (format == MemoryFormat::kContiguous) return {Sizes(sizes.begin(), sizes.end()), ContiguousStrides(sizes), 0};
  Require(format != MemoryFormat::kPreserve && std::ssize(sizes) == RankOf(format), "the memory format does not apply");
  return InOrder(sizes, ChannelsLastOrder(RankOf(format)));
}

Layout InOrder(SizeSpan sizes, DimSpan order) {
  Layout layout{Sizes(sizes.begin(), sizes.end()), Sizes(sizes.size()), 0};
  Size stride = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    layout.strides[*dim] = std::exchange(stride, stride * sizes[*dim]);
  }
  return layout;
}

bool IsContiguous(const Layout& layout, MemoryFormat format) {
  if (format == MemoryFormat::kContiguous) {
    return layout.elements() == 0 || IsDenseInOrder(layout, DimRange(0, layout.rank()));
  }
  return layout.rank() == RankOf(format) && IsDenseInOrder(layout, ChannelsLastOrder(layout.rank()));
}

bool IsDense(const Layout& layout) { return layout.elements() == 0 || IsDenseInOrder(layout, ByStride(layout)); }

MemoryFormat SuggestedFormat(const Layout& layout) {
  const auto& [sizes, strides, offset] = layout;
  if ((layout.rank() != 4 && layout.rank() != 5) || layout.elements() == 0 || strides[1] == 0) {
    return MemoryFormat::kContiguous;
  }
  const Dims order = ChannelsLastOrder(layout.rank());
  Size least = 0;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    // Images of one element fit both formats, and count as contiguous.
    if (strides[*dim] < least || (*dim == 0 && least == strides[1])) return MemoryFormat::kContiguous;
    least = strides[*dim] * sizes[*dim];
  }
  return layout.rank() == 4 ? MemoryFormat::kChannelsLast : MemoryFormat::kChannelsLast3d;
}

Layout Preserved(const Layout& layout) {
  if (IsDense(layout)) return {layout.sizes, layout.strides, 0};
  return InOrder(layout.sizes, PreferredOrder(layout.sizes, {&layout.strides, 1}));
}

Layout ElementwiseLayout(SizeSpan sizes, absl::Span<const Layout> operands) {
  if (std::optional<Layout> common = CommonLayout(sizes, operands)) return *std::move(common);
  absl::InlinedVector<Sizes, 3> strides;
  for (const Layout& operand : operands) {
    Sizes& stretched = strides.emplace_back(Expanded(operand, sizes).strides);
    std::fill_n(stretched.begin(), sizes.size() - operand.sizes.size(), 0);
  }
  const Dims order = PreferredOrder(sizes, strides);
  return std::ranges::is_sorted(order) ? InFormat(sizes) : InOrder(sizes, order);
}

std::optional<Layout> Viewed(const Layout& layout, SizeSpan sizes) {
  Layout view{Sizes(sizes.begin(), sizes.end()), ContiguousStrides(sizes), layout.offset};
  if (layout.elements() == 0 && view.sizes == layout.sizes) return layout;
  if (layout.elements() == 0 || layout.rank() == 0) return view;
  // Each run of dimensions that is contiguous in itself must be covered exactly by a run of the new dimensions.
  int next = view.rank() - 1;
  for (int dim = layout.rank() - 1; dim >= 0;) {
    const Size step = layout.strides[dim];
    Size run = layout.sizes[dim--];
    while (dim >= 0 && (layout.sizes[dim] == 1 || layout.strides[dim] == run * step)) run *= layout.sizes[dim--];
    Size covered = 1;
    for (; next >= 0 && (covered < run || sizes[next] == 1); --next) {
      view.strides[next] = std::exchange(covered, covered * sizes[next]) * step;
    }
    if (covered != run) return std::nullopt;
  }
  return view;
}

Layout Expanded(const Layout& layout, SizeSpan sizes) {
  Layout view{Sizes(sizes.begin(), sizes.end()), Sizes(sizes.size()), layout.offset};
  if (layout.rank() == 0) return view;
  const int added = view.rank() - layout.rank();
  for (int dim = view.rank() - 1; dim >= 0; --dim) {
    if (dim >= added && sizes[dim] == layout.sizes[dim - added]) view.strides[dim] = layout.strides[dim - added];
    if (dim < added && sizes[dim] == 1) view.strides[dim] = sizes[dim + 1] * view.strides[dim + 1];
  }
  return view;
}

Layout Unsqueezed(Layout layout, int dim) {
  const Size stride = dim < layout.rank() ? layout.sizes[dim] * layout.strides[dim] : 1;
  layout.sizes.insert(layout.sizes.begin() + dim, 1);
  layout.strides.insert(layout.strides.begin() + dim, stride);
  return layout;
}

Layout Sliced(Layout layout, int dim, Size start, Size length, Size step) {
  layout.offset += start * layout.strides[dim];
  layout.sizes[dim] = length;
  layout.strides[dim] *= step;
  return layout;
}

Layout Selected(Layout layout, int dim, Size position) {
  layout.offset += position * layout.strides[dim];
  layout.sizes.erase(layout.sizes.begin() + dim);
  layout.strides.erase(layout.strides.begin() + dim);
  return layout;
}

Layout Permuted(const Layout& layout, DimSpan order) {
  Layout view{{}, {}, layout.offset};
  for (int dim : order) {
    view.sizes.push_back(layout.sizes[dim]);
    view.strides.push_back(layout.strides[dim]);
  }
  return view;
}

bool IsExpanded(const Layout& layout) {
  const Dims order = ByStride(layout);
  return layout.elements() != 0 && !order.empty() && layout.strides[order.back()] == 0;
}

bool MayOverlapItself(const Layout& layout) {
  if (layout.elements() == 0) return false;
  const Dims order = ByStride(layout);
  Size reach = 0;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    if (layout.strides[*dim] <= reach) return true;
    reach += layout.strides[*dim] * (layout.sizes[*dim] - 1);
  }
  return false;
}

bool SameElements(const Layout& a, const Layout& b) {
  const SizeContext::Scope by_form(nullptr);
  if (a.offset != b.offset || a.sizes != b.sizes) return false;
  for (int dim = 0; dim < a.rank(); ++dim) {
    if (a.sizes[dim] != 1 && a.strides[dim] != b.strides[dim]) return false;
  }
  return true;
}

bool Disjoint(const Layout& a, const Layout& b) {
  if (a.elements() == 0 || b.elements() == 0 || Addresses(a).Misses(Addresses(b))) return true;
  // Columns of a matrix, or its even and odd elements, interleave but differ modulo some stride.
  return std::ranges::any_of(Join(a.strides, b.strides), [&](Size modulus) {
    return modulus > 1 && Residues(a, modulus).Misses(Residues(b, modulus));
  });
}

Sizes CoordinatesIn(const Layout& frame, const Layout& view) {
  const Dims order = ByStride(frame);
  const Size address = view.offset + Dot(Coordinates(view.sizes), view.strides);
  const Sizes ordered = Unflatten(address, Permuted(frame, order).sizes);
  Sizes coordinates(frame.sizes.size());
  for (int k = 0; k < std::ssize(order); ++k) coordinates[order[k]] = ordered[k];
  return coordinates;
}

}  // namespace dynamo::graph::aten
