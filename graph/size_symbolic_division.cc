// The rules of size_division.cc, for digits whose radix is a symbolic size.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "graph/size.h"
#include "graph/size_node.h"
#include "graph/size_polynomial.h"

namespace dynamo::graph {
namespace {

// x == radix * high + low.
struct Split {
  Size radix;
  Size high;
  Size low;
  bool exact = false;  // Whether `high` is then x // radix, and `low` x % radix.
};

bool IsRadix(Size size) { return size.is_fixed() && ProvablyLess(0, size); }

bool ProvablyBelow(Size a, Size b) { return ProvablyNonNegative(a) && ProvablyLess(a, b); }

// Gives `high` what `radix` divides, provided that `low` is then no harder to divide than `x`.
Split SplitTerms(Size x, Size radix) {
  Size of_variables = 0;
  Size of_rest = 0;
  for (const auto& [variable, weight] : GroupByVariables(x)) {
    if (variable.is_constant()) {
      of_rest = PolynomialQuotient(weight, radix);
    } else if (const std::optional<Size> quotient = ExactQuotient(weight, radix)) {
      of_variables += variable * *quotient;
    }
  }
  Split best{radix, 0, x};
  for (const Size high : {of_variables, of_variables + of_rest - 1, of_variables + of_rest}) {
    const Size low = x - (high * radix);
    if (!ProvablyNonNegative(low)) continue;
    if (ProvablyLess(low, radix)) return {radix, high, low, true};
    best = {radix, high, low};
  }
  return best;
}

std::int64_t Content(Size size) {
  std::int64_t content = std::max(size.offset(), Size::kMinConstant);
  for (const Term& term : size.terms()) content = std::gcd(content, std::max(term.coefficient, Size::kMinConstant));
  return content;
}

// An exact split of `x` at a proper factor of `divisor`.
std::optional<Split> SplitAtFactor(Size x, Size divisor) {
  for (const auto& [variable, weight] : GroupByVariables(x)) {
    if (variable.is_constant()) continue;
    for (const Size factor : {weight, Size(std::gcd(Content(weight), Content(divisor)))}) {
      if (SameForm(factor, 1) || SameForm(factor, divisor) || !IsRadix(factor) || !ExactQuotient(divisor, factor)) {
        continue;
      }
      if (Split split = SplitTerms(x, factor); split.exact) return split;
    }
  }
  return std::nullopt;
}

const Atom* AsDigitOperation(Size size, Atom::Kind kind) {
  const Atom* atom = size.AsAtom();
  return atom != nullptr && atom->kind == kind && IsRadix(atom->rhs) ? atom : nullptr;
}

Size QuotientAtom(Size a, Size b) {
  const bool shrinks = ProvablyNonNegative(a) && b.range().min >= 0;
  return SizeNode::InternAtom(Atom::Kind::kFloorDiv, a, b, shrinks ? Range{0, a.range().max} : Range{});
}

Size RemainderAtom(Size a, Size b) {
  const Range below_b{0, SumOf(b.range(), {-1, -1}).max};
  return SizeNode::InternAtom(Atom::Kind::kMod, a, b, b.range().min >= 0 ? below_b : Range{});
}

// Whether `sum` has each term of `part`.
bool HasTermsOf(Size sum, Size part) {
  return !part.is_constant() && std::ranges::all_of(part.terms(), [&](const Term& term) {
    return std::ranges::find(sum.terms(), term) != sum.terms().end();
  });
}

// A simpler form of `sum`, in which the digit `low` is joined with the next one, if it has that.
std::optional<LinearForm> JoinWithNextDigit(Size sum, const std::vector<WeightedVariable>& groups,
                                            const WeightedVariable& low) {
  const Atom* digit = AsDigitOperation(low.variable, Atom::Kind::kMod);
  if (digit == nullptr) return std::nullopt;
  const Size x = digit->lhs;
  const Size quotient = FloorDiv(x, digit->rhs);
  const Size weight = low.weight * digit->rhs;
  const auto replace = [&](Size high, Size joined) {
    LinearForm result(sum);
    result.Add(high * weight, -1);
    result.Add(low.variable * low.weight, -1);
    result.Add(joined * low.weight);
    return result;
  };

  // x % a + a * (x // a) == x
  if (HasTermsOf(sum, quotient * weight)) return replace(quotient, x);
  // x % a + a * ((x // a + z) % b) == (x + a*z) % (a*b)
  for (const WeightedVariable& high : groups) {
    const Atom* next = SameForm(high.weight, weight) ? AsDigitOperation(high.variable, Atom::Kind::kMod) : nullptr;
    if (next == nullptr || !HasTermsOf(next->lhs, quotient)) continue;
    return replace(high.variable, Mod(x + ((next->lhs - quotient) * digit->rhs), digit->rhs * next->rhs));
  }
  return std::nullopt;
}

}  // namespace

Size DivideBySymbolic(Size a, Size b) {
  if (SameForm(a, 0) || ProvablyBelow(a, b)) return 0;
  if (!IsRadix(b)) return QuotientAtom(a, b);
  const Split split = SplitTerms(a, b);
  if (split.exact) return split.high;
  if (const std::optional<Split> inner = SplitAtFactor(split.low, b)) {
    return split.high + FloorDiv(inner->high, *ExactQuotient(b, inner->radix));
  }
  // (y // a) // b == y // (a*b)
  if (const Atom* inner = AsDigitOperation(split.low, Atom::Kind::kFloorDiv)) {
    return split.high + FloorDiv(inner->lhs, inner->rhs * b);
  }
  // (y % (a*b)) // a == (y // a) % b
  if (const Atom* inner = AsDigitOperation(split.low, Atom::Kind::kMod)) {
    if (const std::optional<Size> digits = ExactQuotient(inner->rhs, b)) {
      return split.high + Mod(FloorDiv(inner->lhs, b), *digits);
    }
  }
  return split.high + QuotientAtom(split.low, b);
}

Size RemainderBySymbolic(Size a, Size b) {
  if (SameForm(a, 0) || SameForm(a, b)) return 0;
  if (ProvablyBelow(a, b)) return a;
  if (!IsRadix(b)) return RemainderAtom(a, b);
  const Split split = SplitTerms(a, b);
  if (split.exact) return split.low;
  if (const std::optional<Split> inner = SplitAtFactor(split.low, b)) {
    return (Mod(inner->high, *ExactQuotient(b, inner->radix)) * inner->radix) + inner->low;
  }
  // y % m and y are congruent modulo any factor of m.
  if (const Atom* inner = AsDigitOperation(split.low, Atom::Kind::kMod); inner && ExactQuotient(inner->rhs, b)) {
    return Mod(inner->lhs, b);
  }
  return RemainderAtom(split.low, b);
}

bool LinearForm::JoinSymbolicDigits() {
  const auto has_digit = [](const Term& term) {
    return std::ranges::any_of(FactorsOf(*term.atom), [](const Atom* factor) {
      return factor->kind == Atom::Kind::kMod && !factor->self.is_fixed();
    });
  };
  const auto is_weighted = [](const Term& term) {
    return term.atom->kind == Atom::Kind::kProduct && term.atom->self.is_dynamic();
  };
  if (terms_.size() < 2 || std::ranges::none_of(terms_, is_weighted) || std::ranges::none_of(terms_, has_digit)) {
    return false;
  }
  const Size sum = SizeNode::InternSum(offset_, terms_);
  const std::vector<WeightedVariable> groups = GroupByVariables(sum);
  for (const WeightedVariable& low : groups) {
    if (std::optional<LinearForm> joined = JoinWithNextDigit(sum, groups, low)) {
      *this = *std::move(joined);
      return true;
    }
  }
  return false;
}

}  // namespace dynamo::graph
