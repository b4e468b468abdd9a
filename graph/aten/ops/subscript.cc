#include "graph/aten/ops/subscript.h"

#include <optional>

namespace dynamo::graph::aten {
namespace {

bool IsIndexType(DType dtype) { return dtype == DType::kI64 || dtype == DType::kI32; }

// An index that `arange` or `full` made, as an expression of its coordinates, if that stays from 0 to `size - 1`.
std::optional<Size> KnownIndex(Expr index, Size size) {
  const Node& producer = index.builder().graph().producer(index.id());
  std::optional<Size> known;
  if (const auto* iota = producer.As<op::Iota>()) known = iota->expression;
  if (const auto* constant = producer.As<op::Constant>()) known = constant->value.AsInt();
  return known && ProvablyLessEqual(0, *known) && ProvablyLess(*known, size) ? known : std::nullopt;
}

}  // namespace

Expr CheckedIndex(Expr index, Size size, Negatives negatives) {
  index = index.To(DType::kI64);
  if (KnownIndex(index, size)) return index;
  const bool wraps = negatives == Negatives::kCountFromEnd;
  Check((index >= (wraps ? -size : Size(0))) & (index < size));
  return wraps ? Where(index < 0, index + size, index) : index;
}

void RequireIndexType(const Args& args, int i) { Require(IsIndexType(args.dtype(i)), "an index must be i32 or i64"); }

Subscript AlongDim(SizeSpan source, int dim, Expr index, Negatives negatives) {
  const Sizes sizes = Join(Join(Part(source, 0, dim), index.sizes()), Part(source, dim + 1));
  const Sizes here = Coordinates(sizes);
  const int end = dim + index.rank();
  const Expr spread = CheckedIndex(index, source[dim], negatives).Reindex(sizes, Part(here, dim, end));
  return {sizes, Join(Join(Part(here, 0, dim), {0}), Part(here, end)), {dim}, {spread.id()}};
}

Subscript PerElement(SizeSpan source, int dim, Expr index) {
  const Sizes sizes = AtLeast1d(index.sizes());
  const Expr checked = CheckedIndex(index.Reshape(sizes), source[dim], Negatives::kFail);
  return {sizes, With(Coordinates(sizes), dim, 0), {dim}, {checked.id()}};
}

void RequirePerElementIndex(const Args& args) {
  const int dim = args.Dim(1);
  RequireIndexType(args, 2);
  const Sizes self = AtLeast1d(args.sizes(0));
  const Sizes index = AtLeast1d(args.sizes(2));
  Require(index.size() == self.size(), "the index has another rank than the tensor");
  for (int d = 0; d < std::ssize(self); ++d) Require(d == dim || index[d] <= self[d], "the index is too large");
}

AdvancedIndex::AdvancedIndex(const Args& args) : self_(args.layout(0)) {
  const std::vector<const Tensor*> given = args.OptionalTensors(1);
  Require(std::ssize(given) <= self_.rank(), "too many indices");
  for (int dim = 0; dim < self_.rank(); ++dim) {
    const Tensor* index = dim < std::ssize(given) ? given[dim] : nullptr;
    (index != nullptr ? indexed_dims_ : other_dims_).push_back(dim);
    if (index == nullptr) continue;
    Cover(index->dtype != DType::kBool, "the result's size depends on a mask");
    Require(IsIndexType(index->dtype), "an index must be i32, i64 or bool");
    indices_.push_back(index);
  }
  Require(!indices_.empty(), "there is no index");
  for (const Tensor* index : indices_) block_ = Broadcast(block_, index->layout.sizes);
  for (int dim : indexed_dims_) Require(self_.sizes[dim] > 0 || Product(block_) == 0, "an empty dimension is indexed");
  // Indices that stand side by side keep their place. Others move to the front.
  if (indexed_dims_.back() - indexed_dims_.front() + 1 == std::ssize(indexed_dims_)) leading_ = indexed_dims_.front();
  sizes_ = Permuted(self_, other_dims_).sizes;
  sizes_.insert(sizes_.begin() + leading_, block_.begin(), block_.end());
  Cover(Product(sizes_) > 0 || Product(block_) == 0, "the indices select nothing, but may be checked");
}

Layout AdvancedIndex::ResultLayout() const {
  // Eager iterates elementwise over the indices and over `self`, with a stride of 0 in the block.
  Sizes strides = Permuted(self_, other_dims_).strides;
  strides.insert(strides.begin() + leading_, block_.size(), 0);
  std::vector<Layout> operands = {{sizes_, strides, 0}};
  Sizes sizes(other_dims_.size(), 1);
  sizes.insert(sizes.begin() + leading_, block_.begin(), block_.end());
  for (const Tensor* index : indices_) {
    Layout layout = Expanded(index->layout, block_);
    if (index->dtype != DType::kI64) layout = Preserved(layout);
    operands.push_back(Viewed(layout, sizes).value_or(InFormat(sizes)));
  }
  return ElementwiseLayout(sizes_, operands);
}

Subscript AdvancedIndex::Lower(const Site& site) const {
  Subscript at{sizes_, Sizes(self_.rank()), indexed_dims_, {}};
  const Sizes here = Coordinates(sizes_);
  const int block_rank = static_cast<int>(block_.size());
  for (int k = 0; k < std::ssize(other_dims_); ++k) {
    at.coordinates[other_dims_[k]] = here[k < leading_ ? k : k + block_rank];
  }
  for (int k = 0; k < std::ssize(indices_); ++k) {
    const Expr index = CheckedIndex(site.Read(*indices_[k]), self_.sizes[indexed_dims_[k]], Negatives::kCountFromEnd);
    at.indices.push_back(index.Expand(block_).Reindex(sizes_, Part(here, leading_, leading_ + block_rank)).id());
  }
  return at;
}

void RequireFillValue(const Args& args, int i) {
  Require(args.OperandSizes(i).empty(), "the value has dimensions");
  if (!args.IsTensor(i)) args.RequireFits(i, args.dtype(0));
}

Expr FillValue(const Site& site, int i) {
  const DType dtype = site.dtype(0);
  Cover(
      !site.IsTensor(i) || (Promote(site.dtype(i), dtype) == dtype && (dtype != DType::kF16 || site.dtype(i) == dtype)),
      "the value may overflow");
  return site.Read(i).To(dtype);
}

Expr Gather(Expr source, const Subscript& at) {
  source = source.Reshape(AtLeast1d(source.sizes()));
  // Known indices become coordinates, which make a view of the source.
  Subscript rest{at.sizes, at.coordinates, {}, {}};
  for (int k = 0; k < std::ssize(at.indices); ++k) {
    const int dim = at.indexed_dims[k];
    if (const std::optional<Size> known = KnownIndex(source.Sibling(at.indices[k]), source.size(dim))) {
      rest.coordinates[dim] = *known;
    } else {
      rest.indexed_dims.push_back(dim);
      rest.indices.push_back(at.indices[k]);
    }
  }
  if (rest.indices.empty()) return source.Reindex(rest.sizes, rest.coordinates);
  return source.Sibling(source.builder().Gather(source.id(), rest.coordinates, rest.indexed_dims, rest.indices));
}

Expr Scatter(Expr base, const Subscript& at, Expr updates, bool accumulate) {
  Cover(!accumulate || Contains(kIntegers | kFloats, base.dtype()), "eager rounds after every addition");
  if (Product(at.sizes) == 0) return base;
  const ValueId values = base.Reshape(AtLeast1d(base.sizes())).id();
  const ValueId spread = updates.To(base.dtype()).Expand(at.sizes).id();
  return base.Sibling(base.builder().Scatter(values, spread, at.coordinates, at.indexed_dims, at.indices, accumulate));
}

}  // namespace dynamo::graph::aten
