// Notation for the bodies of rows: values with operators, broadcasting and literals.

#pragma once

#include <cstdint>
#include <variant>

#include "graph/builder.h"
#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"

namespace dynamo::graph::aten {

// A value in a builder, which must outlive it. Misuse shows in the builder's status.
class Expr {
 public:
  Expr(Builder& builder, ValueId id) : builder_(&builder), id_(id) {}

  Builder& builder() const { return *builder_; }
  ValueId id() const { return id_; }
  DType dtype() const { return builder_->dtype(id_); }
  Sizes sizes() const { return builder_->sizes(id_); }
  Size size(int dim) const { return sizes()[dim]; }
  int rank() const { return builder_->rank(id_); }

  // Another value of the same builder.
  Expr Sibling(ValueId id) const { return {*builder_, id}; }
  Expr To(DType dtype) const;
  // In the type that arithmetic on it is done in.
  Expr Wide() const;

  Expr Reshape(SizeSpan sizes) const;
  Expr Expand(SizeSpan sizes) const;
  Expr Reindex(SizeSpan sizes, SizeSpan coordinates) const;
  // A vector, placed to broadcast along `dim` of a value of this `rank`.
  Expr Along(int dim, int rank) const;

  // Reduced dimensions stay, with size 1. Sums and products of bools are logical.
  Expr Reduce(ReduceKind kind, DimSpan dims) const;
  Expr Sum(DimSpan dims) const { return Reduce(ReduceKind::kSum, dims); }
  Expr Mean(DimSpan dims) const;
  // How many elements a reduction over `dims` combines.
  Size Count(DimSpan dims) const;

 private:
  Builder* builder_;
  ValueId id_;
};

// An Expr, or a literal that takes the dtype of the Expr beside it.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor): formulas mix these freely.
  Operand(Expr value) : value_(value) {}
  Operand(Scalar value) : value_(value) {}
  Operand(double value) : value_(Scalar::FromDouble(value)) {}
  Operand(int value) : value_(Scalar::FromInt(value)) {}
  Operand(Size value) : value_(value) {}
  // NOLINTEND(google-explicit-constructor)

  const Expr* AsExpr() const { return std::get_if<Expr>(&value_); }
  Expr In(Builder& builder, DType literal_dtype, SizeSpan sizes) const;

 private:
  std::variant<Expr, Scalar, Size> value_;
};

// Operands broadcast. At least one of them, besides a condition, is an Expr. On bools, + and * are `or` and `and`.
Expr Apply(ScalarOp op, Expr a);
Expr Apply(ScalarOp op, const Operand& a, const Operand& b);
Expr Where(Expr condition, const Operand& a, const Operand& b);

// Fails the run unless every element is true.
inline void Check(Expr condition) { condition.builder().Check(condition.id()); }

inline Expr operator-(Expr a) { return Apply(ScalarOp::kNeg, a); }
inline Expr operator~(Expr a) { return Apply(ScalarOp::kNot, a); }
inline Expr operator+(const Operand& a, const Operand& b) { return Apply(ScalarOp::kAdd, a, b); }
inline Expr operator-(const Operand& a, const Operand& b) { return Apply(ScalarOp::kSub, a, b); }
inline Expr operator*(const Operand& a, const Operand& b) { return Apply(ScalarOp::kMul, a, b); }
inline Expr operator/(const Operand& a, const Operand& b) { return Apply(ScalarOp::kDiv, a, b); }
inline Expr operator&(Expr a, Expr b) { return Apply(ScalarOp::kAnd, a, b); }
inline Expr operator|(Expr a, Expr b) { return Apply(ScalarOp::kOr, a, b); }
inline Expr operator<(Expr a, const Operand& b) { return Apply(ScalarOp::kLt, a, b); }
inline Expr operator<=(Expr a, const Operand& b) { return Apply(ScalarOp::kLe, a, b); }
inline Expr operator>(Expr a, const Operand& b) { return Apply(ScalarOp::kGt, a, b); }
inline Expr operator>=(Expr a, const Operand& b) { return Apply(ScalarOp::kGe, a, b); }
inline Expr Eq(Expr a, const Operand& b) { return Apply(ScalarOp::kEq, a, b); }
inline Expr Ne(Expr a, const Operand& b) { return Apply(ScalarOp::kNe, a, b); }
inline Expr IsNan(Expr a) { return Ne(a, a); }
Expr IsInf(Expr a);

inline Expr Abs(Expr a) { return Apply(ScalarOp::kAbs, a); }
inline Expr Exp(Expr a) { return Apply(ScalarOp::kExp, a); }
inline Expr Log(Expr a) { return Apply(ScalarOp::kLog, a); }
inline Expr Log1p(Expr a) { return Apply(ScalarOp::kLog1p, a); }
inline Expr Sqrt(Expr a) { return Apply(ScalarOp::kSqrt, a); }
inline Expr Rsqrt(Expr a) { return Apply(ScalarOp::kRsqrt, a); }
inline Expr Tanh(Expr a) { return Apply(ScalarOp::kTanh, a); }
inline Expr Pow(Expr a, const Operand& b) { return Apply(ScalarOp::kPow, a, b); }
inline Expr Maximum(Expr a, const Operand& b) { return Apply(ScalarOp::kMax, a, b); }
inline Expr Minimum(Expr a, const Operand& b) { return Apply(ScalarOp::kMin, a, b); }

// Clamps to a bound that is not NaN. A NaN stays, and so does the sign of a zero.
inline Expr AtLeast(Expr a, const Operand& low) { return Where(a < low, low, a); }
inline Expr AtMost(Expr a, const Operand& high) { return Where(a > high, high, a); }
// `a * factor`, with no work for a factor of 1.
inline Expr Scaled(Expr a, Scalar factor) { return factor.AsDouble() == 1 ? a : a * factor; }
// Never overflows.
inline Expr LogSigmoid(Expr a) { return AtMost(a, 0) - Log1p(Exp(-Abs(a))); }
// Never overflows. Reduced dimensions stay.
Expr LogSumExp(Expr a, DimSpan dims);

}  // namespace dynamo::graph::aten
