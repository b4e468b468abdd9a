// One element of a tensor in the reference interpreter: its value, and every value a correct kernel may give instead.

#pragma once

#include <cmath>
#include <limits>
#include <string>

#include "graph/dtype.h"
#include "graph/scalar.h"

namespace dynamo::oracle {

// Holds any double and any int64 exactly, so one type serves every dtype.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

inline constexpr Number kInfinity = std::numeric_limits<Number>::infinity();
inline constexpr Number kNaN = std::numeric_limits<Number>::quiet_NaN();

Number ToNumber(graph::Scalar scalar);
// Converts a value of dtype `from` to `to`, as a cast does.
graph::Scalar ToScalar(Number number, graph::DType from, graph::DType to);

// The limits of f32 or f64 arithmetic.
struct Precision {
  Number epsilon;  // The gap between 1 and the next number.
  Number min_normal;
  Number max;

  static Precision Of(graph::DType dtype);
};

// A set of values: an interval in which -0 is less than +0, and possibly NaN. It starts empty.
struct Bounds {
  Number low = kInfinity;
  Number high = -kInfinity;
  bool may_be_nan = false;

  static Bounds Only(Number number);
  static Bounds Anything(graph::DType dtype);

  bool has_numbers() const { return low <= high; }
  // Whether it holds just one value, which may be NaN.
  bool exact() const;
  // Whether it holds only finite numbers.
  bool finite() const { return !may_be_nan && std::isfinite(low) && std::isfinite(high); }
  bool Contains(Number number) const;

  void Include(Number number);
  void Include(const Bounds& other);
  // Allows an error of `relative` times the value plus `absolute`. Signs, zeros and infinities stay as they are.
  void Widen(Number relative, Number absolute);
  // Moves the ends outward to f32 or f64 numbers. The set then has each result both before and after rounding, so
  // a kernel may contract a multiply and an add.
  void RoundOutward(graph::DType dtype);

  std::string ToString() const;
};

struct Element {
  Number value = 0;  // Computed in double precision.
  Bounds bounds;

  static Element Exactly(Number number) { return {number, Bounds::Only(number)}; }
};

}  // namespace dynamo::oracle
