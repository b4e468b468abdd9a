#include "graph/aten/expr.h"

#include <limits>

#include "graph/aten/promotion.h"
#include "graph/aten/rejection.h"
#include "graph/aten/shape.h"

namespace dynamo::graph::aten {
namespace {

// The operand whose dtype literals take.
Expr Leader(const Operand& a, const Operand& b) {
  const Expr* leader = a.AsExpr() != nullptr ? a.AsExpr() : b.AsExpr();
  Cover(leader != nullptr, "a formula combines two literals");
  return *leader;
}

Sizes CommonSizes(const Operand& a, const Operand& b) {
  const Sizes sizes = Leader(a, b).sizes();
  return b.AsExpr() != nullptr ? Broadcast(sizes, b.AsExpr()->sizes()) : sizes;
}

}  // namespace

Expr Expr::To(DType dtype) const { return dtype == this->dtype() ? *this : Sibling(builder_->Cast(id_, dtype)); }

Expr Expr::Wide() const { return To(ComputeType(dtype())); }

Expr Expr::Reshape(SizeSpan sizes) const { return Sibling(builder_->Reshape(id_, sizes)); }

Expr Expr::Expand(SizeSpan sizes) const { return Sibling(builder_->Expand(id_, sizes)); }

Expr Expr::Reindex(SizeSpan sizes, SizeSpan coordinates) const {
  return Sibling(builder_->Reindex(id_, sizes, coordinates));
}

Expr Expr::Along(int dim, int rank) const { return Reshape(With(Sizes(rank, 1), dim, Product(sizes()))); }

Expr Expr::Reduce(ReduceKind kind, DimSpan dims) const {
  if (dtype() == DType::kBool && kind == ReduceKind::kSum) kind = ReduceKind::kAny;
  if (dtype() == DType::kBool && kind == ReduceKind::kProd) kind = ReduceKind::kAll;
  if (IsFloat(dtype()) && kind == ReduceKind::kSum && dims.empty()) return *this + 0;  // Even of -0, a sum is +0.
  return Sibling(builder_->Reduce(kind, id_, dims, /*keep_dims=*/true));
}

Expr Expr::Mean(DimSpan dims) const { return Sum(dims) / Count(dims); }

Size Expr::Count(DimSpan dims) const {
  Size count = 1;
  for (int dim : dims) count *= size(dim);
  return count;
}

Expr Operand::In(Builder& builder, DType literal_dtype, SizeSpan sizes) const {
  if (const Expr* value = AsExpr()) return value->Expand(sizes);
  const Size* size = std::get_if<Size>(&value_);
  if (size != nullptr && !size->is_constant())
    return Expr(builder, builder.Iota(*size, {})).To(literal_dtype).Expand(sizes);
  const Scalar literal = size != nullptr ? Scalar::FromInt(size->constant()) : std::get<Scalar>(value_);
  return {builder, builder.Constant(literal.CastTo(literal_dtype), sizes)};
}

Expr Apply(ScalarOp op, Expr a) { return a.Sibling(a.builder().Unary(op, a.id())); }

Expr Apply(ScalarOp op, const Operand& a, const Operand& b) {
  const Expr leader = Leader(a, b);
  const DType dtype = leader.dtype();
  if (dtype == DType::kBool && op == ScalarOp::kAdd) op = ScalarOp::kOr;
  if (dtype == DType::kBool && op == ScalarOp::kMul) op = ScalarOp::kAnd;
  const Sizes sizes = CommonSizes(a, b);
  const Expr left = a.In(leader.builder(), dtype, sizes);
  const Expr right = b.In(leader.builder(), dtype, sizes);
  return leader.Sibling(leader.builder().Binary(op, left.id(), right.id()));
}

Expr Where(Expr condition, const Operand& a, const Operand& b) {
  Builder& builder = condition.builder();
  const DType dtype = Leader(a, b).dtype();
  const Sizes sizes = Broadcast(condition.sizes(), CommonSizes(a, b));
  const Expr if_true = a.In(builder, dtype, sizes);
  const Expr if_false = b.In(builder, dtype, sizes);
  return {builder, builder.Select(condition.Expand(sizes).id(), if_true.id(), if_false.id())};
}

Expr IsInf(Expr a) { return IsFloat(a.dtype()) ? Eq(Abs(a), std::numeric_limits<double>::infinity()) : IsNan(a); }

Expr LogSumExp(Expr a, DimSpan dims) {
  if (a.Count(dims) == 0) return Log(a.Sum(dims));
  const Expr greatest = a.Reduce(ReduceKind::kMax, dims);
  const Expr shift = Where(IsInf(greatest), 0, greatest);
  return Log(Exp(a - shift).Sum(dims)) + shift;
}

}  // namespace dynamo::graph::aten
