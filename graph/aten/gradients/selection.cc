// The gradients of ops that pick some elements of a tensor: each puts the result's gradient into zeros.

#include "graph/aten/gradients/families.h"

namespace dynamo::graph::aten {
namespace {

// (gradient, input_sizes, ...)
Results SpreadRule(const Args& args) {
  Cover(!args.Ints(1).empty() && args.layout(0).elements() > 0, "a tensor is empty or has no dimension");
  return {Contiguous(args.dtype(0), args.Ints(1))};
}

// Puts element i along `dim` at start + i * step.
Values Spread(const Site& site, Expr gradient, int dim, Size start, Size step) {
  Builder& builder = site.builder();
  const Sizes& sizes = site.result_sizes();
  if (step == 1) {
    const Sizes none(sizes.size());
    return {site.Wrap(builder.Pad(gradient.id(), With(none, dim, start),
                                  With(none, dim, sizes[dim] - start - gradient.size(dim)), Scalar()))};
  }
  const Sizes here = Coordinates(gradient.sizes());
  const Expr zeros = site.Constant(Scalar::FromInt(0, gradient.dtype()), sizes);
  return {site.Wrap(builder.Scatter(zeros.id(), gradient.id(), With(here, dim, start + here[dim] * step)))};
}

int InputDim(const Site& site) { return WrapDim(site.Int(2), static_cast<int>(site.result_sizes().size())); }

Size FromStart(const Site& site, Size position) {
  return position < 0 ? Max(position + site.result_sizes()[InputDim(site)], 0) : position;
}

// (gradient, input_sizes, dim, start, end, step)
Values Slice(const Site& site) {
  return Spread(site, site.Read(0), InputDim(site), FromStart(site, site.Extent(3)), site.Extent(5));
}

// (gradient, input_sizes, dim, index)
Values Select(const Site& site) {
  const int dim = InputDim(site);
  return Spread(site, site.Read(0).Reshape(With(site.result_sizes(), dim, 1)), dim, FromStart(site, site.Extent(3)), 1);
}

Values AddedIntoZeros(const Site& site, Expr updates, SizeSpan coordinates, DimSpan indexed_dims = {},
                      ValueSpan indices = {}) {
  const Expr zeros = site.Constant(Scalar::FromInt(0, updates.dtype()), site.result_sizes());
  return {site.Wrap(site.builder().Scatter(zeros.id(), updates.id(), coordinates, indexed_dims, indices, true))};
}

// (gradient, input_sizes, dim, size, step)
Values Unfold(const Site& site) {
  const int dim = InputDim(site);
  const Sizes here = Coordinates(site.sizes(0));
  return AddedIntoZeros(site, site.Wide(0),
                        With(Part(here, 0, site.rank(0) - 1), dim, here[dim] * site.Extent(4) + here.back()));
}

// (gradient, indices, rows, padding_idx, scale_grad_by_freq)
Results EmbeddingRule(const Args& args) {
  Cover(!args.Flag(4) && args.layout(0).elements() > 0, "rows are scaled by their frequency, or none is read");
  return {Contiguous(args.dtype(0), {args.Extent(2), args.sizes(0).back()})};
}

Values Embedding(const Site& site) {
  const Sizes& sizes = site.sizes(0);
  const Expr rows = site.Read(1).To(DType::kI64).Reshape(Join(site.sizes(1), {1})).Expand(sizes);
  const Expr updates = site.Int(3) < 0 ? site.Wide(0) : Where(Eq(rows, site.Number(3)), 0, site.Wide(0));
  return AddedIntoZeros(site, updates, {0, Coordinates(sizes).back()}, {0}, {rows.id()});
}

constexpr OpRow kRows[] = {
    {"slice_backward", SpreadRule, Slice},
    {"select_backward", SpreadRule, Select},
    {"unfold_backward", SpreadRule, Unfold},
    {"embedding_dense_backward", EmbeddingRule, Embedding},
};

}  // namespace

std::span<const OpRow> SelectionGradientRows() { return kRows; }

}  // namespace dynamo::graph::aten
