// Ops that pick elements by index or by mask.

#include "graph/aten/ops/families.h"
#include "graph/aten/ops/subscript.h"

namespace dynamo::graph::aten {
namespace {

Results IndexRule(const Args& args) { return {Fresh(args.dtype(0), AdvancedIndex(args).ResultLayout())}; }

Values Index(const Site& site) { return {Gather(site.Read(0), AdvancedIndex(site).Lower(site))}; }

// The result of reading argument 0 through the index in argument `i`.
Results Picked(const Args& args, int i, SizeSpan sizes) {
  RequireIndexType(args, i);
  Cover(args.layout(0).elements() > 0, "the tensor is empty");
  return {Contiguous(args.dtype(0), sizes)};
}

Results IndexSelectRule(const Args& args) {
  const int dim = args.Dim(1);
  const Size count = args.layout(2).elements();
  Require(args.rank(2) <= 1 && (args.rank(0) > 0 || count == 1), "the index has the wrong sizes");
  return Picked(args, 2, args.rank(0) == 0 ? Sizes{} : With(args.sizes(0), dim, count));
}

Values IndexSelect(const Site& site) {
  return {Gather(site.Read(0), AlongDim(AtLeast1d(site.sizes(0)), site.Dim(1), site.Read(2)))};
}

Results EmbeddingRule(const Args& args) {
  Require(args.rank(0) == 2, "the table is not a matrix");
  return Picked(args, 1, Join(args.sizes(1), {args.sizes(0)[1]}));
}

Values Embedding(const Site& site) { return {Gather(site.Read(0), AlongDim(site.sizes(0), 0, site.Read(1)))}; }

Results GatherRule(const Args& args) {
  Cover(args.layout(2).elements() > 0, "eager skips its checks for an empty index");
  RequirePerElementIndex(args);
  return Picked(args, 2, args.sizes(2));
}

Values GatherElements(const Site& site) {
  return {Gather(site.Read(0), PerElement(AtLeast1d(site.sizes(0)), site.Dim(1), site.Read(2)))};
}

Results TakeRule(const Args& args) {
  Require(args.dtype(1) == DType::kI64, "the index must be i64");
  return Picked(args, 1, args.sizes(1));
}

Values Take(const Site& site) {
  const Sizes flat = {site.layout(0).elements()};
  return {Gather(site.Read(0).Reshape(flat), AlongDim(flat, 0, site.Read(1), Negatives::kCountFromEnd))};
}

Results WhereRule(const Args& args) {
  args.RequireType(0, kBools);
  const DType dtype = args.CommonType(1, 3);
  const Sizes sizes = Broadcast(Broadcast(args.sizes(0), args.sizes(1)), args.sizes(2));
  return {Fresh(
      dtype, ElementwiseLayout(sizes, {args.layout(0), OperandLayout(args, 1, dtype), OperandLayout(args, 2, dtype)}))};
}

Values WhereSelf(const Site& site) {
  return {Where(site.Read(0), site.Read(1).To(site.result_dtype()), site.Read(2).To(site.result_dtype()))};
}

Results MaskedFillRule(const Args& args) {
  args.RequireType(1, kBools);
  RequireFillValue(args, 2);
  return {Contiguous(args.dtype(0), Broadcast(args.sizes(0), args.sizes(1)))};
}

Values MaskedFill(const Site& site) { return {Where(site.Read(1), FillValue(site, 2), site.Read(0))}; }

Results IsInRule(const Args& args) {
  for (int i : {0, 1}) Require(args.CommonType(i, i + 1) != DType::kBool, "isin does not take bools");
  Cover(!args.IsTensor(1) || IsContiguous(args.layout(1)), "eager flattens the candidates as a view");
  return {Contiguous(DType::kBool, args.OperandSizes(0))};
}

// Compares all pairs, which beats eager's sorting only for few candidates.
Values IsIn(const Site& site) {
  constexpr int kMostCandidates = 64;
  const Size candidates = Product(site.OperandSizes(1));
  Cover(candidates <= kMostCandidates && site.CommonType(0, 1) == site.CommonType(1, 2), "eager sorts or promotes");
  Cover(!site.Flag(2), "eager trusts `assume_unique`, and repeated elements then find each other");
  const DType dtype = site.CommonType(0, 2);
  const Expr elements = site.Read(0).To(dtype).Wide().Reshape({Product(site.result_sizes()), 1});
  const Expr found = Eq(elements, site.Read(1).To(dtype).Wide().Reshape({candidates})).Reduce(ReduceKind::kAny, {1});
  return {site.Flag(3) ? ~found : found};
}

// Finds argument `kValues` among the other of the first two, which is sorted. Argument 2 asks for i32 positions.
template <int kValues>
Results SearchRule(const Args& args) {
  Cover(args.rank(1 - kValues) == 1 && IsContiguous(args.layout(0)) && IsContiguous(args.layout(1)) &&
            args.dtype(0) == args.dtype(1) && !args.Has(4) && !args.Has(5),
        "the search is batched, converts its operands or has further options");
  args.RequireType(0, kNumbers);
  return {Contiguous(args.Flag(2) ? DType::kI32 : DType::kI64, args.sizes(kValues))};
}

constexpr OpRow kRows[] = {
    {"index.Tensor", IndexRule, Index},
    {"index_select index_select.out", IndexSelectRule, IndexSelect},
    {"embedding", EmbeddingRule, Embedding},
    {"gather gather.out", GatherRule, GatherElements},
    {"take", TakeRule, Take},
    {.names = "where.self where.self_out", .rule = WhereRule, .body = WhereSelf, .elementwise = true},
    {.names = "masked_fill.Scalar masked_fill.Tensor masked_fill_.Scalar masked_fill_.Tensor",
     .rule = MaskedFillRule,
     .body = MaskedFill,
     .elementwise = true},
    {"isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor", IsInRule, IsIn},
    {"bucketize.Tensor", SearchRule<0>},
    {"searchsorted.Tensor", SearchRule<1>},
};

}  // namespace

std::span<const OpRow> IndexingRows() { return kRows; }

}  // namespace dynamo::graph::aten
