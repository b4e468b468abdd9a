// Sizes as polynomials in their atoms: strides, exact division and bounds where sizes are symbolic.

#include "graph/size_polynomial.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <vector>

#include "graph/size.h"
#include "graph/size_node.h"

namespace dynamo::graph {
namespace {

// Bounds the time spent on polynomials that no real layout has.
constexpr int kMaxDivisionSteps = 64;
constexpr std::int64_t kMaxExpandedComplexity = 64;

bool AtomPrecedes(const Atom* a, const Atom* b) { return Precedes(*a, *b); }

struct Monomial {
  std::int64_t coefficient = 0;
  Factors factors;

  Size Build() const {
    Size product = coefficient;
    for (const Atom* factor : factors) product *= factor->self;
    return product;
  }
};

// By degree, and then lexicographically.
Monomial LeadingTerm(Size size) {
  Monomial leader{size.offset(), {}};
  for (const Term& term : size.terms()) {
    Factors factors = FactorsOf(*term.atom);
    if (factors.size() > leader.factors.size() ||
        (factors.size() == leader.factors.size() &&
         std::ranges::lexicographical_compare(factors, leader.factors, AtomPrecedes))) {
      leader = {term.coefficient, std::move(factors)};
    }
  }
  return leader;
}

std::optional<Size> Bound(Size size, bool upper);

std::optional<Size> RangeBound(const Atom& atom, bool upper) {
  const std::int64_t bound = upper ? atom.range.max : atom.range.min;
  return bound <= Size::kMinConstant || bound == kNoUpperBound ? std::nullopt : std::optional<Size>(bound);
}

std::optional<Size> AtomBound(const Atom& atom, bool upper) {
  const bool positive_divisor = atom.rhs.is_fixed() && atom.rhs.range().min > 0;
  std::optional<Size> bound;
  if (atom.kind == Atom::Kind::kSymbol && upper && !atom.extent.is_constant()) bound = atom.extent - 1;
  if (atom.kind == Atom::Kind::kMod && upper && positive_divisor) bound = atom.rhs - 1;
  if (atom.kind == Atom::Kind::kFloorDiv && positive_divisor) {
    if (const std::optional<Size> numerator = Bound(atom.lhs, upper)) bound = FloorDiv(*numerator, atom.rhs);
  }
  if (atom.kind == (upper ? Atom::Kind::kMin : Atom::Kind::kMax)) {
    bound = Bound(atom.rhs.is_fixed() ? atom.rhs : atom.lhs, upper);
  }
  return bound ? bound : RangeBound(atom, upper);
}

// A fixed size that `size` never exceeds, or never falls below.
std::optional<Size> Bound(Size size, bool upper) {
  Size total = 0;
  for (const auto& [variable, weight] : GroupByVariables(size)) {
    const bool is_positive = ProvablyNonNegative(weight);
    if (!variable.is_constant() && !is_positive && !ProvablyNonNegative(-weight)) return std::nullopt;
    Size bound = 1;
    if (!variable.is_constant()) {
      const Atom& atom = *variable.AsAtom();
      const std::optional<Size> found = AtomBound(atom, upper == is_positive);
      if (!found) return std::nullopt;
      bound = *found;
    }
    total += bound * weight;
  }
  return total;
}

// With each factor counted from its least value, a polynomial whose coefficients are positive shows its sign.
bool IsNonNegativeWhenShifted(Size size) {
  if (size.complexity() > kMaxExpandedComplexity) return false;
  Factors seen;
  Size shifted = size.offset();
  for (const Term& term : size.terms()) {
    Size product = term.coefficient;
    for (const Atom* factor : FactorsOf(*term.atom)) {
      const auto [min, max] = factor->range;
      if (min <= Size::kMinConstant) return false;
      const auto number = static_cast<int>(std::ranges::find(seen, factor) - seen.begin());
      if (number == std::ssize(seen)) seen.push_back(factor);
      product *= Size::Symbol('t', number, {0, SumOf({max, max}, {-min, -min}).max}) + min;
    }
    shifted += product;
  }
  return shifted.range().min >= 0;
}

}  // namespace

std::vector<WeightedVariable> GroupByVariables(Size size) {
  std::vector<WeightedVariable> groups;
  const auto add = [&](Size variable, Size weight) {
    const auto same = std::ranges::find_if(groups, [&](const auto& g) { return SameForm(g.variable, variable); });
    (same == groups.end() ? groups.emplace_back(variable, 0) : *same).weight += weight;
  };
  if (size.offset() != 0) add(1, size.offset());
  for (const Term& term : size.terms()) {
    Size variable = 1;
    Size weight = term.coefficient;
    for (const Atom* factor : FactorsOf(*term.atom)) (factor->self.is_fixed() ? weight : variable) *= factor->self;
    add(variable, weight);
  }
  return groups;
}

Size PolynomialQuotient(Size a, Size b) {
  const Monomial divisor = LeadingTerm(b);
  Size quotient = 0;
  for (int step = 0; step < kMaxDivisionSteps && divisor.coefficient != 0; ++step) {
    const Monomial leader = LeadingTerm(a);
    if (leader.coefficient == 0 || FloorRemainder(leader.coefficient, divisor.coefficient) != 0 ||
        !std::ranges::includes(leader.factors, divisor.factors, AtomPrecedes)) {
      break;
    }
    Monomial next{FloorQuotient(leader.coefficient, divisor.coefficient), {}};
    std::ranges::set_difference(leader.factors, divisor.factors, std::back_inserter(next.factors), AtomPrecedes);
    quotient += next.Build();
    a -= next.Build() * b;
  }
  return quotient;
}

std::optional<Size> ExactQuotient(Size a, Size b) {
  if (SameForm(b, 0)) return std::nullopt;
  const Size quotient = a.is_constant() && b.is_constant() ? FloorDiv(a, b) : PolynomialQuotient(a, b);
  return SameForm(quotient * b, a) ? std::optional(quotient) : std::nullopt;
}

bool ProvablyNonNegative(Size a) {
  const Range range = a.range();
  if (range.min >= 0 || range.max < 0 || !a.is_dynamic()) return range.min >= 0;
  const std::optional<Size> least = a.is_fixed() ? a : Bound(a, /*upper=*/false);
  return least && IsNonNegativeWhenShifted(*least);
}

std::optional<Size> StrideAlong(Size index, Size variable) {
  if (const std::optional<std::int64_t> coefficient = index.CoefficientOf(variable)) return *coefficient;
  if (!index.is_dynamic()) return std::nullopt;
  Size stride = 0;
  for (const auto& [part, weight] : GroupByVariables(index)) {
    if (SameForm(part, variable)) {
      stride = weight;
    } else if (part.DependsOn(variable)) {
      return std::nullopt;
    }
  }
  return stride;
}

Size FixedPart(Size index) {
  LinearForm fixed(index.offset());
  for (const Term& term : index.terms()) {
    if (term.atom->self.is_fixed()) fixed.Add(term);
  }
  return fixed.Build();
}

}  // namespace dynamo::graph
