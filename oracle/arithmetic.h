// Arithmetic on elements: computes the reference value, and carries the bounds along by interval arithmetic.
//
// An exact operand gives an exact result wherever the result is representable, so integers, comparisons, casts, ties
// and the signs of zeros are held to the last bit. Where rounding makes a comparison or a floor uncertain, the bounds
// take in both outcomes.

#pragma once

#include <cstdint>

#include "graph/dtype.h"
#include "graph/scalar.h"
#include "oracle/element.h"

namespace dynamo::oracle {

// The relative error allowed to exp, sin, pow and the like, in units of the dtype's epsilon.
inline constexpr int kLibraryEpsilons = 4;

// Any op but a cast or a select, on operands of `dtype`. A unary op ignores `b`.
Element Apply(graph::ScalarOp op, graph::DType dtype, const Element& a, const Element& b = Element::Exactly(0));
Element Cast(const Element& a, graph::DType from, graph::DType to);
Element Select(const Element& condition, const Element& if_true, const Element& if_false);

// A sum of f32 or f64 terms that a kernel may add in any order.
class FloatSum {
 public:
  // No term goes through more than `depth` roundings, nor more than there are terms.
  explicit FloatSum(graph::DType dtype, std::int64_t depth = INT64_MAX) : dtype_(dtype), depth_(depth) {}

  void Add(const Element& term);
  void AddProduct(const Element& a, const Element& b);
  Element Result() const;

 private:
  graph::DType dtype_;
  std::int64_t depth_;
  std::int64_t count_ = 0;
  Number value_ = 0;
  Number low_ = 0;
  Number high_ = 0;
  Number magnitude_ = 0;  // The sum of the absolute values of the finite terms.
  Bounds not_finite_;     // The hull of the terms that may be infinite or NaN.
  bool on_grid_ = true;   // Whether every term is exactly a multiple of a fixed power of two.
};

// Likewise for a product.
class FloatProduct {
 public:
  explicit FloatProduct(graph::DType dtype) : dtype_(dtype) {}

  void Multiply(const Element& factor);
  Element Result() const;

 private:
  graph::DType dtype_;
  std::int64_t count_ = 0;
  Element product_ = Element::Exactly(1);
  Number greatest_ = 1;  // The extreme magnitudes of a partial product, in any order.
  Number least_ = 1;
};

}  // namespace dynamo::oracle
