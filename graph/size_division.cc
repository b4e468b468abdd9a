// Simplifies division and remainder.
//
// Reshapes cut a position into digits, `(x // a) % b`, and put digits together again. The rules here keep every digit
// in that one spelling, take out whatever divides evenly, and join neighbouring digits, so that a chain of views that
// amounts to a strided view ends as an affine expression. With a constant divisor, a numerator that has a near lower
// bound is shifted until it cannot be negative, so generated code can divide without a sign correction.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <span>

#include "absl/container/inlined_vector.h"
#include "graph/size.h"
#include "graph/size_node.h"

namespace dynamo::graph {
namespace {

// x == radix * high + low.
struct Split {
  std::int64_t radix = 1;
  LinearForm high;
  LinearForm low;

  // Whether `high` is then x // radix, and `low` x % radix.
  bool exact() const { return low.range().min >= 0 && low.range().max < radix; }

  // Moves multiples of the radix so that the least value of `low`, or failing that its offset, is in [0, radix).
  void Carry() {
    // A symbolic size may be huge, so `s0 - s1` has a distant bound. Products of such shifts would overflow.
    constexpr std::int64_t kFarthestShift = 1 << 12;
    const std::int64_t least = low.range().min;
    const auto dynamic = [](const Term& term) { return term.atom->self.is_dynamic(); };
    const bool far = least == kNoLowerBound || (least < SaturatingAdd(low.offset(), -kFarthestShift) &&
                                                std::ranges::any_of(low.terms(), dynamic));
    const std::int64_t carry = FloorQuotient(far ? low.offset() : least, radix);
    high.Add(carry);
    low.Add(carry, -radix);
  }
};

// Gives `high` the terms that `radix` divides.
Split SplitTerms(const LinearForm& x, std::int64_t radix) {
  Split split{radix, {}, LinearForm(x.offset())};
  for (const Term& term : x.terms()) {
    if (term.coefficient % radix == 0) {
      split.high.Add(Term{term.coefficient / radix, term.atom});
    } else {
      split.low.Add(term);
    }
  }
  split.Carry();
  return split;
}

// As SplitTerms, but also divides the other coefficients if that makes the split exact: (5*i + j) // 4 for small i, j.
Split SplitForDivisor(const LinearForm& x, std::int64_t divisor) {
  Split plain = SplitTerms(x, divisor);
  if (plain.exact()) return plain;
  Split reduced{divisor, {}, LinearForm(x.offset())};
  for (const Term& term : x.terms()) {
    reduced.high.Add(Term{term.coefficient / divisor, term.atom});
    reduced.low.Add(Term{term.coefficient % divisor, term.atom});
  }
  reduced.Carry();
  return reduced.exact() ? reduced : plain;
}

// An exact split of `x` at a proper factor of `divisor`, which divides no coefficient of `x`.
std::optional<Split> SplitAtFactor(const LinearForm& x, std::int64_t divisor) {
  absl::InlinedVector<std::int64_t, 6> magnitudes;
  for (const Term& term : x.terms()) {
    magnitudes.push_back(SaturatingMultiply(term.coefficient, term.coefficient < 0 ? -1 : 1));
  }
  std::ranges::sort(magnitudes, std::greater());
  std::int64_t factor = divisor;
  for (std::int64_t magnitude : magnitudes) {
    factor = std::gcd(factor, magnitude);
    if (factor == 1 || factor == divisor) break;
    if (Split split = SplitTerms(x, factor); split.exact()) return split;
  }
  return std::nullopt;
}

// The positive constant that `atom` divides by, if it is of this kind; otherwise 0.
std::int64_t ConstantDivisor(const Atom& atom, Atom::Kind kind) {
  return atom.kind == kind && atom.rhs.is_constant() ? atom.rhs.constant() : 0;
}

// Whether `atom` is of this kind, and divides by something that is fixed and positive but not a constant.
bool HasSymbolicDivisor(const Atom& atom, Atom::Kind kind) {
  return atom.kind == kind && !atom.rhs.is_constant() && atom.rhs.is_fixed() && atom.rhs.range().min > 0;
}

// x // divisor, where SplitForDivisor has nothing more to take out of x.
Size DivideRest(LinearForm x, std::int64_t divisor) {
  if (std::optional<Split> split = SplitAtFactor(x, divisor)) {
    return FloorDiv(split->high.Build(), divisor / split->radix);
  }
  const Size numerator = x.Build();
  for (const Term& term : numerator.terms()) {
    // (y // a + z) // b == (y + a*z) // (a*b)
    const std::int64_t inner = ConstantDivisor(*term.atom, Atom::Kind::kFloorDiv);
    if (term.coefficient == 1 && inner != 0 && SaturatingMultiply(inner, divisor) != kNoUpperBound) {
      return FloorDiv(term.atom->lhs + ((numerator - term.atom->self) * inner), inner * divisor);
    }
  }
  if (const Atom* atom = numerator.AsAtom()) {
    // (y % (a*b)) // a == (y // a) % b
    const std::int64_t modulus = ConstantDivisor(*atom, Atom::Kind::kMod);
    if (modulus != 0 && modulus % divisor == 0) return Mod(FloorDiv(atom->lhs, divisor), modulus / divisor);
    if (HasSymbolicDivisor(*atom, Atom::Kind::kFloorDiv)) return FloorDiv(atom->lhs, atom->rhs * divisor);
    if (HasSymbolicDivisor(*atom, Atom::Kind::kMod)) {
      if (const std::optional<Size> digits = ExactQuotient(atom->rhs, divisor)) {
        return Mod(FloorDiv(atom->lhs, divisor), *digits);
      }
    }
  }
  const Range range = numerator.range();
  return SizeNode::InternAtom(Atom::Kind::kFloorDiv, numerator, divisor,
                              {range.min == kNoLowerBound ? kNoLowerBound : FloorQuotient(range.min, divisor),
                               range.max == kNoUpperBound ? kNoUpperBound : FloorQuotient(range.max, divisor)});
}

// x % divisor, under the same condition.
Size RemainderOfRest(LinearForm x, std::int64_t divisor) {
  if (std::optional<Split> split = SplitAtFactor(x, divisor)) {
    split->low.Add(Mod(split->high.Build(), divisor / split->radix), split->radix);
    return split->low.Build();
  }
  const Size numerator = x.Build();
  for (const Term& term : numerator.terms()) {
    // k * (y % m) and k * y are congruent modulo any factor of k * m.
    const std::int64_t modulus = ConstantDivisor(*term.atom, Atom::Kind::kMod);
    if ((modulus != 0 && modulus % (divisor / std::gcd(divisor, term.coefficient % divisor)) == 0) ||
        (HasSymbolicDivisor(*term.atom, Atom::Kind::kMod) && ExactQuotient(term.atom->rhs, divisor))) {
      return Mod(numerator + ((term.atom->lhs - term.atom->self) * term.coefficient), divisor);
    }
  }
  return SizeNode::InternAtom(Atom::Kind::kMod, numerator, divisor, {0, divisor - 1});
}

// Whether `sum` has each term of `part`, scaled.
bool HasTermsOf(const LinearForm& sum, Size part, std::int64_t scale) {
  return !part.is_constant() && std::ranges::all_of(part.terms(), [&](const Term& term) {
    return sum.CoefficientOf(term.atom) == SaturatingMultiply(term.coefficient, scale);
  });
}

}  // namespace

Size FloorDiv(Size a, Size b) {
  if (!b.is_constant()) return DivideBySymbolic(a, b);
  const std::int64_t divisor = b.constant();
  if (a.is_constant()) return FloorQuotient(a.constant(), divisor);
  if (divisor == 0 || divisor == 1) return a * divisor;
  if (divisor < 0) return FloorDiv(-a, -divisor);
  Split split = SplitForDivisor(LinearForm(a), divisor);
  if (!split.exact()) split.high.Add(DivideRest(split.low, divisor));
  return split.high.Build();
}

Size Mod(Size a, Size b) {
  if (!b.is_constant()) return RemainderBySymbolic(a, b);
  const std::int64_t divisor = b.constant();
  if (a.is_constant()) return FloorRemainder(a.constant(), divisor);
  if (divisor == 0 || divisor == 1) return 0;
  if (divisor < 0) return -Mod(-a, -divisor);
  Split split = SplitForDivisor(LinearForm(a), divisor);
  return split.exact() ? split.low.Build() : RemainderOfRest(split.low, divisor);
}

bool LinearForm::JoinDigits() {
  if (terms_.size() < 2) return false;
  for (const Term low : terms_) {
    const std::int64_t radix = ConstantDivisor(*low.atom, Atom::Kind::kMod);
    if (radix == 0) continue;
    const std::int64_t weight = SaturatingMultiply(low.coefficient, radix);
    const auto may_be_next_digit = [&](const Term& t) {
      return t.atom->kind != Atom::Kind::kSymbol && t.coefficient == weight;
    };
    if (std::ranges::none_of(terms_, may_be_next_digit)) continue;
    const Size x = low.atom->lhs;
    const Size quotient = FloorDiv(x, radix);

    // x % a + a * (x // a) == x
    if (HasTermsOf(*this, quotient, weight)) {
      Add(x, low.coefficient);
      Add(-low.atom->self, low.coefficient);
      Add(-quotient, weight);
      return true;
    }
    // x % a + a * ((x // a + z) % b) == (x + a*z) % (a*b)
    for (const Term high : terms_) {
      const std::int64_t next_radix = ConstantDivisor(*high.atom, Atom::Kind::kMod);
      if (next_radix == 0 || high.coefficient != weight || !HasTermsOf(LinearForm(high.atom->lhs), quotient, 1) ||
          SaturatingMultiply(radix, next_radix) == kNoUpperBound) {
        continue;
      }
      Add(-low.atom->self, low.coefficient);
      Add(-high.atom->self, weight);
      Add(Mod(x + ((high.atom->lhs - quotient) * radix), radix * next_radix), low.coefficient);
      return true;
    }
  }
  return false;
}

}  // namespace dynamo::graph
