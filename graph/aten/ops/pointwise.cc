#include "graph/aten/ops/pointwise.h"

#include "absl/container/inlined_vector.h"

namespace dynamo::graph::aten {
namespace {

const PointwiseRow& RowOf(const Args& args) { return *args.row().pointwise; }

DType OperandType(const Args& args) {
  const DType common = args.CommonType(0, RowOf(args).operands);
  return RowOf(args).type == TypeRule::kIntToFloat && !IsFloat(common) ? args.default_dtype() : common;
}

Layout Follow(const Args& args, SizeSpan sizes, DType common, bool numbers_count) {
  absl::InlinedVector<Layout, 3> layouts;
  for (int i = 0; i < RowOf(args).operands; ++i) {
    if (args.IsTensor(i) || (numbers_count && args.Has(i))) layouts.push_back(OperandLayout(args, i, common));
  }
  return ElementwiseLayout(sizes, layouts);
}

Results PointwiseRule(const Args& args) {
  const PointwiseRow& row = RowOf(args);
  Cover(args.Has(0) && (row.operands != 2 || args.Has(1)), "an operand is missing");
  const DType common = OperandType(args);
  Require(Contains(row.accepts, common), "the op is not defined for this dtype");
  if (row.check != nullptr) row.check(args, common);
  Sizes sizes;
  for (int i = 0; i < row.operands; ++i) {
    if (args.IsTensor(i)) sizes = Broadcast(sizes, args.sizes(i));
  }
  const bool gives_bool = row.type == TypeRule::kPredicate || row.type == TypeRule::kLogical;
  return {Fresh(gives_bool ? DType::kBool : common, row.layout(args, sizes, common))};
}

Values PointwiseBody(const Site& site) {
  const PointwiseRow& row = RowOf(site);
  const DType common = OperandType(site);
  const auto operand = [&](int i) {
    const Expr value = site.Read(i < row.operands && site.Has(i) ? i : 0);
    if (row.exact_scalar && i == 1 && Product(value.sizes()) == 1) return value.To(ComputeType(common));
    return row.type == TypeRule::kLogical ? value.To(common).To(DType::kBool) : value.To(common).Wide();
  };
  const Expr a = operand(0);
  return {row.formula({site, a, row.operands > 1 ? operand(1) : a, row.operands > 2 ? operand(2) : a})};
}

}  // namespace

Layout OperandLayout(const Args& args, int i, DType dtype) {
  if (!args.IsTensor(i)) return {};
  return args.dtype(i) == dtype ? args.layout(i) : Preserved(args.layout(i));
}

Layout FollowOperands(const Args& args, SizeSpan sizes, DType common) { return Follow(args, sizes, common, true); }

Layout FollowTensors(const Args& args, SizeSpan sizes, DType common) { return Follow(args, sizes, common, false); }

Layout FollowSelf(const Args& args, SizeSpan /*sizes*/, DType /*common*/) { return Preserved(args.layout(0)); }

Layout RowMajor(const Args& /*args*/, SizeSpan sizes, DType /*common*/) { return InFormat(sizes); }

void ParametersFit(const Args& args, DType common) {
  for (int i = RowOf(args).operands; i < args.count(); ++i) {
    if (args.Has(i)) RequireFits(args.Number(i), common);
  }
}

OpRow AsOpRow(const PointwiseRow& row) {
  return {.names = row.names,
          .rule = PointwiseRule,
          .body = row.formula != nullptr ? PointwiseBody : nullptr,
          .elementwise = true,
          .pointwise = &row};
}

}  // namespace dynamo::graph::aten
