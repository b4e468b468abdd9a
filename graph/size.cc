#include "graph/size.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "graph/size_context.h"
#include "graph/size_node.h"

namespace dynamo::graph {
namespace {

// Products are chains of sorted factors, so that the order of multiplication does not show.
Size MultiplyAtoms(const Atom& a, const Atom& b) {
  std::vector<const Atom*> factors;
  std::ranges::merge(FactorsOf(a), FactorsOf(b), std::back_inserter(factors),
                     [](const Atom* x, const Atom* y) { return Precedes(*x, *y); });
  Size product = factors[0]->self;
  for (const Atom* factor : std::span(factors).subspan(1)) {
    product =
        SizeNode::InternAtom(Atom::Kind::kProduct, product, factor->self, ProductOf(product.range(), factor->range));
    if (product.is_constant()) break;  // Its range has saturated.
  }
  return product;
}

Size FormalMin(Size a, Size b) {
  if (a.range().max <= b.range().min && a.range().max != kNoUpperBound) return a;
  if (ProvablyLessEqual(b, a)) return b;
  if (ProvablyLessEqual(a, b)) return a;
  if (Precedes(b, a)) std::swap(a, b);
  return SizeNode::InternAtom(Atom::Kind::kMin, a, b,
                              {std::min(a.range().min, b.range().min), std::min(a.range().max, b.range().max)});
}

Size FormalMax(Size a, Size b) {
  if (a.range().max <= b.range().min && a.range().max != kNoUpperBound) return b;
  if (ProvablyLessEqual(b, a)) return a;
  if (ProvablyLessEqual(a, b)) return b;
  if (Precedes(b, a)) std::swap(a, b);
  return SizeNode::InternAtom(Atom::Kind::kMax, a, b,
                              {std::max(a.range().min, b.range().min), std::max(a.range().max, b.range().max)});
}

// The current context, if it can tell `a` from `b`.
SizeContext* ContextFor(Size a, Size b) {
  if (a.is_constant() && b.is_constant()) return nullptr;
  SizeContext* context = SizeContext::Comparing();
  return context != nullptr && context->Covers(a) && context->Covers(b) ? context : nullptr;
}

Size Apply(Atom::Kind kind, Size lhs, Size rhs) {
  switch (kind) {
    case Atom::Kind::kFloorDiv:
      return FloorDiv(lhs, rhs);
    case Atom::Kind::kMod:
      return Mod(lhs, rhs);
    case Atom::Kind::kMin:
      return FormalMin(lhs, rhs);
    case Atom::Kind::kMax:
      return FormalMax(lhs, rhs);
    default:
      return lhs * rhs;
  }
}

void AppendSymbols(Size size, std::vector<Size>& symbols) {
  for (const Term& term : size.terms()) {
    if (term.atom->kind != Atom::Kind::kSymbol) {
      AppendSymbols(term.atom->lhs, symbols);
      AppendSymbols(term.atom->rhs, symbols);
    } else if (std::ranges::count(symbols, term.atom, &Size::AsAtom) == 0) {
      symbols.push_back(term.atom->self);
    }
  }
}

std::string OperandText(Size size) {
  const bool bare = size.is_constant() || (size.AsAtom() != nullptr && size.AsAtom()->kind != Atom::Kind::kProduct);
  return bare ? size.ToString() : absl::StrCat("(", size, ")");
}

std::string AtomText(const Atom& atom) {
  switch (atom.kind) {
    case Atom::Kind::kSymbol:
      return atom.family + std::to_string(atom.index);
    case Atom::Kind::kProduct:
      return absl::StrCat(atom.lhs, "*", atom.rhs);
    case Atom::Kind::kFloorDiv:
      return absl::StrCat("(", OperandText(atom.lhs), " // ", OperandText(atom.rhs), ")");
    case Atom::Kind::kMod:
      return absl::StrCat("(", OperandText(atom.lhs), " % ", OperandText(atom.rhs), ")");
    default:
      return absl::StrCat(atom.kind == Atom::Kind::kMin ? "min(" : "max(", atom.lhs, ", ", atom.rhs, ")");
  }
}

// Appends a sign, as an operator unless `text` is empty, and returns the magnitude.
std::uint64_t AppendSign(std::int64_t value, std::string& text) {
  if (!text.empty()) {
    text += value < 0 ? " - " : " + ";
  } else if (value < 0) {
    text += "-";
  }
  return value < 0 ? 0 - static_cast<std::uint64_t>(value) : static_cast<std::uint64_t>(value);
}

}  // namespace

Size Size::Symbol(char family, int index, Range range) {
  return SizeNode::InternAtom({Atom::Kind::kSymbol, family, index, 0, 0, range, 0});
}

Size Size::Variable(char family, int index, Size extent) {
  if (extent.range().max <= 1) return 0;
  const Range range = {0, SumOf(extent.range(), {-1, -1}).max};
  return SizeNode::InternAtom({Atom::Kind::kSymbol, family, index, 0, 0, range, 0, extent.is_constant() ? 0 : extent});
}

std::int64_t Size::offset() const { return is_constant() ? bits_ : SizeNode::Of(*this).offset; }

std::span<const Term> Size::terms() const {
  if (is_constant()) return {};
  return SizeNode::Of(*this).terms;
}

const Atom* Size::AsAtom() const {
  return !is_constant() && SameForm(terms()[0].atom->self, *this) ? terms()[0].atom : nullptr;
}

Range Size::range() const { return is_constant() ? Range{bits_, bits_} : SizeNode::Of(*this).range; }

std::int64_t Size::complexity() const { return is_constant() ? 0 : SizeNode::Of(*this).complexity; }

bool Size::is_fixed() const { return is_constant() || !SizeNode::Of(*this).varies; }

bool Size::is_dynamic() const { return !is_constant() && SizeNode::Of(*this).dynamic; }

bool Size::DependsOn(Size symbol) const { return CoefficientOf(symbol) != 0; }

std::optional<std::int64_t> Size::CoefficientOf(Size symbol) const {
  std::int64_t coefficient = 0;
  for (const Term& term : terms()) {
    if (SameForm(term.atom->self, symbol)) {
      coefficient = term.coefficient;
    } else if (term.atom->lhs.DependsOn(symbol) || term.atom->rhs.DependsOn(symbol)) {
      return std::nullopt;
    }
  }
  return coefficient;
}

std::vector<Size> Size::Symbols() const {
  std::vector<Size> symbols;
  AppendSymbols(*this, symbols);
  return symbols;
}

std::vector<Size> Size::Variables() const {
  std::vector<Size> variables = Symbols();
  std::erase_if(variables, [](Size symbol) { return symbol.is_fixed(); });
  return variables;
}

Size Size::Substitute(absl::FunctionRef<Size(const Atom&)> replace) const {
  if (is_constant()) return *this;
  LinearForm sum(offset());
  for (const auto& [coefficient, atom] : terms()) {
    if (atom->kind == Atom::Kind::kSymbol) {
      sum.Add(replace(*atom), coefficient);
      continue;
    }
    const Size lhs = atom->lhs.Substitute(replace);
    const Size rhs = atom->rhs.Substitute(replace);
    sum.Add(SameForm(lhs, atom->lhs) && SameForm(rhs, atom->rhs) ? atom->self : Apply(atom->kind, lhs, rhs),
            coefficient);
  }
  return sum.Build();
}

Size Size::Substitute(Size symbol, Size replacement) const {
  return Substitute([&](const Atom& atom) { return SameForm(atom.self, symbol) ? replacement : atom.self; });
}

std::int64_t Size::Evaluate(absl::FunctionRef<std::int64_t(const Atom&)> value_of) const {
  Size sum = offset();
  for (const auto& [coefficient, atom] : terms()) {
    const Size value = atom->kind == Atom::Kind::kSymbol
                           ? value_of(*atom)
                           : Apply(atom->kind, atom->lhs.Evaluate(value_of), atom->rhs.Evaluate(value_of));
    sum += value * coefficient;
  }
  return sum.constant();
}

std::string Size::ToString() const {
  std::string text;
  for (const Term& term : terms()) {
    const std::uint64_t magnitude = AppendSign(term.coefficient, text);
    if (magnitude != 1) absl::StrAppend(&text, magnitude, "*");
    text += AtomText(*term.atom);
  }
  if (offset() != 0 || text.empty()) {
    const std::uint64_t magnitude = AppendSign(offset(), text);
    absl::StrAppend(&text, magnitude);
  }
  return text;
}

Size Size::Add(Size a, Size b) {
  LinearForm sum(a);
  sum.Add(b);
  return sum.Build();
}

Size Size::Multiply(Size a, Size b) {
  LinearForm product;
  product.Add(a, b.offset());
  for (const Term& right : b.terms()) {
    product.Add(Term{SaturatingMultiply(a.offset(), right.coefficient), right.atom});
    for (const Term& left : a.terms()) {
      product.Add(MultiplyAtoms(*left.atom, *right.atom), SaturatingMultiply(left.coefficient, right.coefficient));
    }
  }
  return product.Build();
}

bool Size::DecideEqual(Size a, Size b) {
  SizeContext* context = ContextFor(a, b);
  return context != nullptr && context->Decide(Equal(a, b));
}

std::int64_t Size::Pin() const {
  SizeContext* context = SizeContext::Current();
  if (context == nullptr || !context->Covers(*this)) throw NotConstant();
  return context->Pin(*this);
}

Size Min(Size a, Size b) {
  SizeContext* context = ContextFor(a, b);
  if (context == nullptr) return FormalMin(a, b);
  return !context->Prove(LessEqual(b, a)) && context->Decide(LessEqual(a, b)) ? a : b;
}

Size Max(Size a, Size b) {
  SizeContext* context = ContextFor(a, b);
  if (context == nullptr) return FormalMax(a, b);
  return !context->Prove(LessEqual(a, b)) && context->Decide(LessEqual(b, a)) ? a : b;
}

bool SameForms(SizeSpan a, SizeSpan b) {
  return std::ranges::equal(a, b, [](Size x, Size y) { return SameForm(x, y); });
}

Size ExtentOf(Size variable) {
  if (variable.is_constant()) return 1;
  const Size extent = variable.AsAtom()->extent;
  return extent.is_constant() ? variable.range().max + 1 : extent;
}

Size Coordinate(int dim, Size extent) { return Size::Variable(kCoordinateFamily, dim, extent); }

Sizes Coordinates(SizeSpan sizes) {
  Sizes coordinates;
  for (Size extent : sizes) coordinates.push_back(Coordinate(static_cast<int>(coordinates.size()), extent));
  return coordinates;
}

Size SubstituteCoordinates(Size expression, SizeSpan coordinates) {
  return expression.Substitute([&](const Atom& symbol) {
    const bool listed =
        symbol.family == kCoordinateFamily && static_cast<std::size_t>(symbol.index) < coordinates.size();
    return listed ? coordinates[symbol.index] : symbol.self;
  });
}

Sizes SubstituteCoordinates(SizeSpan expressions, SizeSpan coordinates) {
  Sizes result;
  for (Size expression : expressions) result.push_back(SubstituteCoordinates(expression, coordinates));
  return result;
}

Size Product(SizeSpan sizes) {
  Size product = 1;
  for (Size size : sizes) product *= size;
  return product;
}

Size Dot(SizeSpan coordinates, SizeSpan strides) {
  LinearForm sum;
  for (std::size_t d = 0; d < coordinates.size(); ++d) {
    if (strides[d].is_constant()) {
      sum.Add(coordinates[d], strides[d].constant());
    } else {
      sum.Add(coordinates[d] * strides[d]);
    }
  }
  return sum.Build();
}

Sizes ContiguousStrides(SizeSpan sizes) {
  Sizes strides(sizes.size());
  Size stride = 1;
  for (std::size_t d = sizes.size(); d-- > 0;) {
    strides[d] = stride;
    stride *= Max(sizes[d], 1);
  }
  return strides;
}

Sizes Unflatten(Size position, SizeSpan sizes) {
  Sizes coordinates = ContiguousStrides(sizes);
  bool outermost = true;  // The outermost digit needs no remainder, even where ranges cannot show it.
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] == 1) {
      coordinates[d] = 0;
      continue;
    }
    const Size quotient = FloorDiv(position, coordinates[d]);
    coordinates[d] = std::exchange(outermost, false) ? quotient : Mod(quotient, sizes[d]);
  }
  return coordinates;
}

Size StorageExtent(SizeSpan sizes, SizeSpan strides) {
  Size extent = 1;
  for (std::size_t d = 0; d < sizes.size(); ++d) extent += (sizes[d] - 1) * strides[d];
  return extent * Min(Product(sizes), 1);
}

std::string ToString(SizeSpan sizes) { return absl::StrCat("[", absl::StrJoin(sizes, ", "), "]"); }

}  // namespace dynamo::graph
