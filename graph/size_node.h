// The interned representation behind Size. Private to the size_*.cc files.

#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "absl/container/inlined_vector.h"
#include "graph/size.h"

namespace dynamo::graph {

inline constexpr std::int64_t kNoLowerBound = std::numeric_limits<std::int64_t>::min();
inline constexpr std::int64_t kNoUpperBound = std::numeric_limits<std::int64_t>::max();

std::int64_t SaturatingAdd(std::int64_t a, std::int64_t b);
std::int64_t SaturatingMultiply(std::int64_t a, std::int64_t b);
// Python's `//` and `%`, with 0 for a zero divisor.
std::int64_t FloorQuotient(std::int64_t a, std::int64_t b);
std::int64_t FloorRemainder(std::int64_t a, std::int64_t b);

// Interval arithmetic in which a missing bound stays missing.
Range SumOf(Range a, Range b);
Range ProductOf(Range a, Range b);

using Terms = absl::InlinedVector<Term, 6>;

// An expression that is not a constant. Immutable once interned, and never freed.
struct SizeNode {
  // Requires a size that is not constant.
  static const SizeNode& Of(Size size);

  // The one Size with these terms, which are in canonical order. It simplifies nothing.
  static Size InternSum(std::int64_t offset, std::span<const Term> terms);
  // The one Size for this atom, whose `self` is ignored; or a constant if its range has one value.
  static Size InternAtom(const Atom& atom);
  static Size InternAtom(Atom::Kind kind, Size lhs, Size rhs, Range range) {
    return InternAtom({kind, 0, 0, lhs, rhs, range, 0});
  }

  Size handle() const;

  std::int64_t offset = 0;
  Terms terms;
  Range range;
  std::int64_t complexity = 0;
  bool varies = false;     // See Size::is_fixed().
  bool dynamic = false;    // See Size::is_dynamic().
  std::uint64_t hash = 0;  // Of the structure, so it is the same in every process.
  Atom atom;               // If the node is a lone atom, its one term points here.
  const SizeNode* next_in_bucket = nullptr;
};

// The canonical order, which does not depend on addresses.
bool Precedes(const Atom& a, const Atom& b);
bool Precedes(Size a, Size b);

// The factors of a product in canonical order, or else the atom alone.
using Factors = absl::InlinedVector<const Atom*, 4>;
Factors FactorsOf(const Atom& atom);

// a // b and a % b for a divisor that is not a constant.
Size DivideBySymbolic(Size a, Size b);
Size RemainderBySymbolic(Size a, Size b);

// A sum under construction. Collecting one here spares interning every partial sum.
class LinearForm {
 public:
  LinearForm() = default;
  explicit LinearForm(Size size) { Add(size); }

  void Add(Size size, std::int64_t scale = 1);
  void Add(Term term);

  std::int64_t offset() const { return offset_; }
  const Terms& terms() const { return terms_; }
  std::int64_t CoefficientOf(const Atom* atom) const;
  Range range() const;

  // Rejoins the parts of divisions, then interns.
  Size Build();

 private:
  // Applies one rewrite that joins `x % c` with `x // c`, and says whether it found one.
  bool JoinDigits();
  // The same where the radix, or the weight of a digit, is not a constant.
  bool JoinSymbolicDigits();

  std::int64_t offset_ = 0;
  Terms terms_;  // In canonical order, with no zero coefficient.
};

}  // namespace dynamo::graph
