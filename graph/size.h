// Integer expressions, for tensor sizes and for index arithmetic.

#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

namespace dynamo::graph {

// An inclusive interval. The extremes of int64 stand for "unbounded".
struct Range {
  std::int64_t min = std::numeric_limits<std::int64_t>::min();
  std::int64_t max = std::numeric_limits<std::int64_t>::max();

  friend bool operator==(const Range&, const Range&) = default;
};

// Thrown where a number is needed, and a size is symbolic with no SizeContext to give it one.
class NotConstant : public std::runtime_error {
 public:
  NotConstant() : std::runtime_error("a size is symbolic") {}
};

struct Atom;
struct Term;
struct SizeNode;

// An integer: a constant, or `offset() + sum(term.coefficient * term.atom)` over `terms()`.
//
// A Size is eight bytes and trivially copied. Constants are held inline and never allocate; they saturate at
// kMinConstant and at int64's maximum. Other expressions are simplified as they are built, using the ranges of their
// symbols, and interned for the life of the process. Terms come in the same order in every process. Safe to use from
// any thread, and across fork.
//
// Under a SizeContext::Scope, `==`, constant(), Min() and Max() of symbolic sizes are answered by that context.
//
//   Size i = Size::Symbol('i', 0, {0, 23});
//   FloorDiv(i, 4) * 4 + Mod(i, 4) == i;  // True.
class Size {
 public:
  static constexpr std::int64_t kMinConstant = -(std::int64_t{1} << 62);

  constexpr Size() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): a constant is a size.
  constexpr Size(std::int64_t value) : bits_(value < kMinConstant ? kMinConstant : value) {}

  // The symbol printed as `family` (a lower-case letter) then `index`. All three arguments make its identity. A range
  // of one value gives that constant. The graph uses 'c' for coordinates and 's' for sizes.
  static Size Symbol(char family, int index, Range range);
  // A symbol that runs from 0 to `extent - 1`, and remembers a symbolic `extent` as part of its identity.
  static Size Variable(char family, int index, Size extent);

  constexpr bool is_constant() const { return bits_ >= kMinConstant; }
  // A symbolic size is pinned to its hint by the current SizeContext. With none, it throws NotConstant.
  constexpr std::int64_t constant() const { return is_constant() ? bits_ : Pin(); }
  std::optional<std::int64_t> AsConstant() const { return is_constant() ? std::optional(bits_) : std::nullopt; }

  // The linear form. A constant has no terms.
  std::int64_t offset() const;
  std::span<const Term> terms() const;
  // The atom that this is, if it is one alone with coefficient 1; otherwise null.
  const Atom* AsAtom() const;

  // Bounds on the value, given the ranges of the symbols. They may be loose.
  Range range() const;
  // How many atoms the expression has when written out: the cost of Substitute(), Evaluate() and ToString().
  std::int64_t complexity() const;

  // Whether every symbol is a size, so that the value is the same at every coordinate.
  bool is_fixed() const;
  // Whether a size symbol occurs, if only in the extent of a variable.
  bool is_dynamic() const;
  // Whether `symbol` occurs anywhere in the expression.
  bool DependsOn(Size symbol) const;
  // The c for which this is `c * symbol + rest` with `rest` free of `symbol`: 0 if it does not occur, and nothing if it
  // occurs inside another atom.
  std::optional<std::int64_t> CoefficientOf(Size symbol) const;
  // Each symbol that occurs, once.
  std::vector<Size> Symbols() const;
  // Those of them that are not sizes.
  std::vector<Size> Variables() const;

  // Replaces all symbols at once and simplifies. `replace` returns `symbol.self` to keep one.
  Size Substitute(absl::FunctionRef<Size(const Atom& symbol)> replace) const;
  Size Substitute(Size symbol, Size replacement) const;
  std::int64_t Evaluate(absl::FunctionRef<std::int64_t(const Atom& symbol)> value_of) const;

  // Such as "4*c0 + (c1 // 3) + 1".
  std::string ToString() const;

  // Equal forms have equal values. Unequal forms may have too, unless both are constants.
  friend constexpr bool SameForm(Size a, Size b) { return a.bits_ == b.bits_; }
  // SameForm(), unless the current SizeContext knows every symbol of both: then it decides by value.
  friend constexpr bool operator==(Size a, Size b) {
    return a.bits_ == b.bits_ || (!(a.is_constant() && b.is_constant()) && DecideEqual(a, b));
  }

  friend Size operator+(Size a, Size b) {
    std::int64_t sum = 0;
    return a.is_constant() && b.is_constant() && !__builtin_add_overflow(a.bits_, b.bits_, &sum) ? sum : Add(a, b);
  }
  friend Size operator*(Size a, Size b) {
    std::int64_t product = 0;
    return a.is_constant() && b.is_constant() && !__builtin_mul_overflow(a.bits_, b.bits_, &product) ? product
                                                                                                     : Multiply(a, b);
  }
  friend Size operator-(Size a) { return a * -1; }
  friend Size operator-(Size a, Size b) { return a + -b; }
  Size& operator+=(Size other) { return *this = *this + other; }
  Size& operator-=(Size other) { return *this = *this - other; }
  Size& operator*=(Size other) { return *this = *this * other; }

  // Not stable across processes: key stored data on ToString().
  template <typename H>
  friend H AbslHashValue(H state, Size size) {
    return H::combine(std::move(state), size.bits_);
  }
  template <typename Sink>
  friend void AbslStringify(Sink& sink, Size size) {
    sink.Append(size.ToString());
  }

 private:
  friend struct SizeNode;

  static Size Add(Size a, Size b);
  static Size Multiply(Size a, Size b);
  static bool DecideEqual(Size a, Size b);
  std::int64_t Pin() const;

  std::int64_t bits_ = 0;  // Below kMinConstant, the address of a SizeNode with the sign bit set.
};

// A part of an expression that is not a sum. Atoms are interned and never freed, so their addresses identify them.
struct Atom {
  enum class Kind : std::uint8_t { kSymbol, kProduct, kFloorDiv, kMod, kMin, kMax };

  Kind kind = Kind::kSymbol;
  char family = 0;  // Of a symbol.
  int index = 0;    // Of a symbol.
  Size lhs;         // Of the other kinds.
  Size rhs;
  Range range;
  Size self;         // This atom as an expression.
  Size extent = {};  // Of a Variable() whose extent is symbolic; otherwise 0.
};

// For keys of hash tables that are used under a SizeContext::Scope.
struct SameFormAs {
  bool operator()(Size a, Size b) const { return SameForm(a, b); }
};

struct Term {
  std::int64_t coefficient;  // Never 0.
  const Atom* atom;

  friend bool operator==(const Term&, const Term&) = default;
};

// Python's `//` and `%`. A zero divisor gives 0.
Size FloorDiv(Size a, Size b);
Size Mod(Size a, Size b);
inline Size CeilDiv(Size a, Size b) { return FloorDiv(a + b - 1, b); }
Size Min(Size a, Size b);
Size Max(Size a, Size b);

// Whether the ranges, and the extents of variables, prove the relation. False means "not known".
bool ProvablyNonNegative(Size a);
inline bool ProvablyLessEqual(Size a, Size b) { return ProvablyNonNegative(b - a); }
inline bool ProvablyLess(Size a, Size b) { return ProvablyNonNegative(b - a - 1); }

// How many values a Size::Variable() takes. 1 for a constant.
Size ExtentOf(Size variable);
// The fixed s for which `index` is `s * variable + rest` with `rest` free of `variable`, if there is one.
std::optional<Size> StrideAlong(Size index, Size variable);
// The sum of the terms of `index` that are fixed.
Size FixedPart(Size index);
// a / b, if that leaves no remainder when they are divided as polynomials.
std::optional<Size> ExactQuotient(Size a, Size b);

// Sizes, strides or coordinates: one entry per dimension.
using Sizes = absl::InlinedVector<Size, 5>;
using SizeSpan = absl::Span<const Size>;

inline constexpr char kCoordinateFamily = 'c';
inline constexpr char kSizeFamily = 's';

bool SameForms(SizeSpan a, SizeSpan b);

// The symbol for a position along dimension `dim`, from 0 to `extent - 1`. It is the constant 0 if `extent` is 0 or 1.
Size Coordinate(int dim, Size extent);
// Coordinate(d, sizes[d]) for each d.
Sizes Coordinates(SizeSpan sizes);
// Replaces coordinate d by `coordinates[d]`, for each d at once. This is how index maps compose.
Size SubstituteCoordinates(Size expression, SizeSpan coordinates);
Sizes SubstituteCoordinates(SizeSpan expressions, SizeSpan coordinates);

Size Product(SizeSpan sizes);
// sum(coordinates[d] * strides[d]).
Size Dot(SizeSpan coordinates, SizeSpan strides);
// Row-major strides. As in PyTorch, an empty dimension counts as 1.
Sizes ContiguousStrides(SizeSpan sizes);
// The coordinates of the element at row-major `position`, which must be less than Product(sizes).
Sizes Unflatten(Size position, SizeSpan sizes);
// How many elements lie from the first to the last of a strided tensor, both included; 0 if it is empty.
Size StorageExtent(SizeSpan sizes, SizeSpan strides);

// Such as "[2, 3]".
std::string ToString(SizeSpan sizes);

}  // namespace dynamo::graph
