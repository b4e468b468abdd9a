#include "graph/size_context.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "graph/size_node.h"

namespace dynamo::graph {
namespace {

using Relation = Condition::Relation;

constinit thread_local SizeContext* current = nullptr;
constinit thread_local SizeContext::Comparisons current_comparisons = SizeContext::Comparisons::kDecided;

class Evaluator {
 public:
  explicit Evaluator(std::span<const std::int64_t> values) : values_(values) {}

  std::int64_t Of(Size size) {
    if (size.is_constant()) return size.constant();
    const SizeNode& node = SizeNode::Of(size);
    std::int64_t sum = node.offset;
    for (const Term& term : node.terms) {
      sum = Watch(SaturatingAdd(sum, Watch(SaturatingMultiply(Of(*term.atom), term.coefficient))));
    }
    return sum;
  }

  bool overflowed() const { return overflowed_; }

 private:
  std::int64_t Of(const Atom& atom) {
    if (atom.kind == Atom::Kind::kSymbol) {
      if (atom.family != kSizeFamily || atom.index >= std::ssize(values_)) throw NotConstant();
      return values_[atom.index];
    }
    const std::int64_t lhs = Of(atom.lhs);
    const std::int64_t rhs = Of(atom.rhs);
    switch (atom.kind) {
      case Atom::Kind::kFloorDiv:
        return FloorQuotient(lhs, rhs);
      case Atom::Kind::kMod:
        return FloorRemainder(lhs, rhs);
      case Atom::Kind::kMin:
        return std::min(lhs, rhs);
      case Atom::Kind::kMax:
        return std::max(lhs, rhs);
      default:
        return Watch(SaturatingMultiply(lhs, rhs));
    }
  }

  std::int64_t Watch(std::int64_t value) {
    overflowed_ |= value == kNoLowerBound || value == kNoUpperBound;
    return value;
  }

  std::span<const std::int64_t> values_;
  bool overflowed_ = false;
};

std::optional<bool> Settle(Range range, Relation relation) {
  if (relation == Relation::kNonNegative) {
    return range.min >= 0 || range.max < 0 ? std::optional(range.min >= 0) : std::nullopt;
  }
  if (range.min > 0 || range.max < 0) return relation == Relation::kNonZero;
  return range.min == range.max ? std::optional(relation == Relation::kZero) : std::nullopt;
}

// Divides by the positive factors that all terms share, which keeps the sign.
Size WithoutCommonFactors(Size size) {
  if (size.is_constant() || size.offset() != 0) return size;
  for (const Atom* candidate : FactorsOf(*size.terms().front().atom)) {
    if (candidate->range.min <= 0) continue;
    Size quotient = 0;
    const bool divides = std::ranges::all_of(size.terms(), [&](const Term& term) {
      Factors factors = FactorsOf(*term.atom);
      const Factors::iterator found = std::ranges::find(factors, candidate);
      if (found == factors.end()) return false;
      factors.erase(found);
      Size product = term.coefficient;
      for (const Atom* factor : factors) product *= factor->self;
      quotient += product;
      return true;
    });
    if (divides) return WithoutCommonFactors(quotient);
  }
  return size;
}

}  // namespace

std::int64_t EvaluateSymbolic(Size size, std::span<const std::int64_t> values) {
  return std::max(Evaluator(values).Of(size), Size::kMinConstant);
}

bool Condition::HoldsFor(std::span<const std::int64_t> values) const {
  Evaluator evaluator(values);
  const std::int64_t value = evaluator.Of(size);
  return !evaluator.overflowed() && Settle({value, value}, relation) == true;
}

std::string Condition::ToString() const {
  LinearForm positive;
  LinearForm negative;
  for (const Term& term : size.terms()) {
    (term.coefficient > 0 ? positive : negative).Add(Term{std::abs(term.coefficient), term.atom});
  }
  const bool flipped = positive.terms().empty();
  const char* sign = relation == Relation::kZero ? " == " : relation == Relation::kNonZero ? " != " : " >= ";
  if (flipped) return absl::StrCat(negative.Build(), relation == Relation::kNonNegative ? " <= " : sign, size.offset());
  return absl::StrCat(positive.Build(), sign, negative.Build() - size.offset());
}

Condition Condition::operator!() const {
  if (relation == Relation::kNonNegative) return {-size - 1, relation};
  return {size, relation == Relation::kZero ? Relation::kNonZero : Relation::kZero};
}

SizeContext::Scope::Scope(SizeContext* context, Comparisons comparisons)
    : outer_(std::exchange(current, context)), outer_comparisons_(std::exchange(current_comparisons, comparisons)) {}

SizeContext::Scope::~Scope() {
  current = outer_;
  current_comparisons = outer_comparisons_;
}

SizeContext* SizeContext::Current() { return current; }
SizeContext* SizeContext::Comparing() { return current_comparisons == Comparisons::kDecided ? current : nullptr; }

SizeContext::SizeContext(std::span<const Size> symbols, std::span<const std::int64_t> hints) {
  for (std::size_t i = 0; i < symbols.size(); ++i) AddSymbol(hints[i], symbols[i].range());
}

Size SizeContext::AddSymbol(std::int64_t hint, Range range) {
  const Size symbol = Size::Symbol(kSizeFamily, static_cast<int>(symbols_.size()), range);
  symbols_.push_back(symbol);
  hints_.push_back(hint);
  ranges_.push_back(range);
  replacements_.push_back(symbol);
  return symbol;
}

Size SizeContext::AddMeasuredSymbol(std::int64_t hint, Range range) {
  measured_.insert(static_cast<int>(symbols_.size()));
  return AddSymbol(hint, range);
}

int SizeContext::LastMeasured(Size size) const {
  int last = -1;
  for (const Size symbol : measured_.empty() ? decltype(size.Symbols())() : size.Symbols()) {
    if (measured_.contains(symbol.AsAtom()->index)) last = std::max(last, symbol.AsAtom()->index);
  }
  return last;
}

bool SizeContext::Covers(Size size) const {
  return std::ranges::all_of(size.terms(), [&](const Term& term) {
    const Atom& atom = *term.atom;
    if (atom.kind != Atom::Kind::kSymbol) return Covers(atom.lhs) && Covers(atom.rhs);
    return atom.family == kSizeFamily && atom.index < std::ssize(symbols_) && SameForm(symbols_[atom.index], atom.self);
  });
}

Size SizeContext::Simplify(Size size) const {
  if (!has_replacements_) return size;
  return size.Substitute(
      [&](const Atom& symbol) { return Covers(symbol.self) ? replacements_[symbol.index] : symbol.self; });
}

// With each symbol counted from its least value, a polynomial whose coefficients are positive shows its sign.
Range SizeContext::Bounds(Size size) const {
  size = Simplify(size);
  const Range shifted = size.Substitute([&](const Atom& symbol) {
                              if (!Covers(symbol.self)) return symbol.self;
                              const auto [min, max] = ranges_[symbol.index];
                              if (min < 0) return Size::Symbol('t', symbol.index, {min, max});
                              return Size::Symbol('t', symbol.index, {0, max == kNoUpperBound ? max : max - min}) + min;
                            })
                            .range();
  return {std::max(size.range().min, shifted.min), std::min(size.range().max, shifted.max)};
}

Condition SizeContext::Normalize(Condition condition) const {
  const Size size = WithoutCommonFactors(Simplify(condition.size));
  std::int64_t divisor = 0;
  for (const Term& term : size.terms()) divisor = std::gcd(divisor, std::max(term.coefficient, Size::kMinConstant));
  if (divisor == 0) return {size, condition.relation};
  const bool is_order = condition.relation == Relation::kNonNegative;
  if (!is_order && size.offset() % divisor != 0) return {1, condition.relation};
  const Size reduced = FloorDiv(size, divisor);
  return {!is_order && size.terms().front().coefficient < 0 ? -reduced : reduced, condition.relation};
}

std::optional<bool> SizeContext::Known(Condition normal) const {
  if (const std::optional<bool> plain = Settle(normal.size.range(), normal.relation)) return plain;
  if (const auto found = answers_.find(normal); found != answers_.end()) return found->second;
  if (const std::optional<bool> bounded = Settle(Bounds(normal.size), normal.relation)) return bounded;
  Range signs;
  if (ProvablyNonNegative(normal.size)) signs.min = ProvablyLess(0, normal.size) ? 1 : 0;
  if (ProvablyLess(normal.size, 0)) signs.max = -1;
  return Settle(signs, normal.relation);
}

bool SizeContext::Decide(Condition condition) {
  if (const std::optional<bool> plain = Settle(condition.size.range(), condition.relation)) return *plain;
  if (const auto found = answers_.find(condition); found != answers_.end()) return found->second;
  const Condition normal = Normalize(condition);
  std::optional<bool> answer = Known(normal);
  if (!answer) {
    const std::int64_t value = Hint(normal.size);
    answer = Settle({value, value}, normal.relation) == true;
    Learn(*answer ? normal : !normal);
  }
  answers_.emplace(condition, *answer);
  return *answer;
}

std::int64_t SizeContext::Specialize(Size size) {
  const std::int64_t hint = Hint(size);
  Decide(Equal(size, hint));
  return hint;
}

std::int64_t SizeContext::Pin(Size size) {
  const std::vector<Size> before = replacements_;
  const std::int64_t value = Specialize(size);
  for (int i = 0; i < std::ssize(before); ++i) {
    if (!before[i].is_constant() && replacements_[i].is_constant()) pinned_.insert(i);
  }
  return value;
}

void SizeContext::Learn(Condition normal) {
  conditions_.push_back(normal);
  answers_.emplace(normal, true);
  answers_.emplace(!normal, false);
  const std::span<const Term> terms = normal.size.terms();
  if (normal.relation == Relation::kZero) {
    // Later symbols give way to earlier ones.
    const int measured = LastMeasured(normal.size);
    for (auto term = terms.rbegin(); term != terms.rend(); ++term) {
      const Atom& atom = *term->atom;
      if (atom.kind != Atom::Kind::kSymbol || std::abs(term->coefficient) != 1) continue;
      if (measured >= 0 && atom.index != measured) continue;
      const Size rest = atom.self - (normal.size * term->coefficient);
      if (!rest.DependsOn(atom.self) && rest.range().min >= std::min<std::int64_t>(atom.range.min, 0)) {
        Replace(atom, rest);
        return;
      }
    }
    return;
  }
  if (terms.size() != 1 || terms[0].atom->kind != Atom::Kind::kSymbol) return;
  const Atom& symbol = *terms[0].atom;
  Range& range = ranges_[symbol.index];
  const std::int64_t root = -normal.size.offset() * terms[0].coefficient;  // The coefficient is 1 or -1.
  if (normal.relation == Relation::kNonNegative) {
    (terms[0].coefficient > 0 ? range.min : range.max) = root;
  } else if (root == range.min) {
    ++range.min;
  } else if (root == range.max) {
    --range.max;
  }
  if (range.min == range.max) Replace(symbol, range.min);
}

void SizeContext::Replace(const Atom& symbol, Size replacement) {
  has_replacements_ = true;
  for (Size& other : replacements_) other = other.Substitute(symbol.self, replacement);
  if (measured_.contains(symbol.index)) return;
  if (const Atom* heir = replacement.AsAtom(); heir != nullptr && heir->kind == Atom::Kind::kSymbol) {
    Range& range = ranges_[heir->index];
    range = {std::max(range.min, ranges_[symbol.index].min), std::min(range.max, ranges_[symbol.index].max)};
    if (range.min == range.max) Replace(*heir, range.min);
  }
}

bool Holds(Condition condition) {
  if (current != nullptr && current->Covers(condition.size)) return current->Decide(condition);
  const std::optional<bool> plain = Settle(condition.size.range(), condition.relation);
  if (!plain) throw NotConstant();
  return *plain;
}

bool Provably(Condition condition) {
  if (condition.size.is_constant() || current == nullptr) {
    return Settle(condition.size.range(), condition.relation) == true;
  }
  return current->Prove(condition);
}

std::int64_t HintOf(Size size) {
  return current != nullptr && !size.is_constant() ? current->Hint(size) : size.constant();
}

}  // namespace dynamo::graph
