#include "runtime/storage/size_data.h"

#include <array>

#include "graph/size_context.h"

namespace dynamo::runtime::storage {
namespace {

// In the order of the enum. A stored name never changes.
constexpr std::array kRelations = {"zero", "non_zero", "non_negative"};

using graph::Atom;
using graph::Size;

// In the order of Atom::Kind.
constexpr std::array kKinds = {"symbol", "product", "quotient", "remainder", "min", "max"};
constexpr int kDeepest = 32;
constexpr int64_t kMaxComplexity = 4096;

Datum WriteTerm(const graph::Term& term) {
  const Atom& atom = *term.atom;
  const bool is_symbol = atom.kind == Atom::Kind::kSymbol;
  return Datum::Dict({{"times", term.coefficient},
                      {"kind", kKinds[static_cast<size_t>(atom.kind)]},
                      {"left", is_symbol ? atom.index : WriteSize(atom.lhs)},
                      {"right", is_symbol ? Datum() : WriteSize(atom.rhs)}});
}

Size ReadNested(const Datum& data, std::span<const Size> symbols, int depth);

Size ReadAtom(const Datum& data, std::span<const Size> symbols, int depth) {
  const auto kind = static_cast<Atom::Kind>(data["kind"].Among(kKinds, "size"));
  if (kind == Atom::Kind::kSymbol) return symbols[data["left"].Index(symbols.size())];
  const Size left = ReadNested(data["left"], symbols, depth + 1);
  const Size right = ReadNested(data["right"], symbols, depth + 1);
  if (left.complexity() * right.complexity() > kMaxComplexity) Refuse("malformed data: a size is too intricate");
  switch (kind) {
    case Atom::Kind::kProduct:
      return left * right;
    case Atom::Kind::kFloorDiv:
      return FloorDiv(left, right);
    case Atom::Kind::kMod:
      return Mod(left, right);
    default:
      return kind == Atom::Kind::kMin ? Min(left, right) : Max(left, right);
  }
}

Size ReadNested(const Datum& data, std::span<const Size> symbols, int depth) {
  if (!PyDict_Check(data.object().get())) return data.Int();
  if (depth > kDeepest) Refuse("malformed data: a size is nested too deeply");
  Size sum = data["plus"].Int();
  for (const Datum& term : data["terms"].Items()) sum += ReadAtom(term, symbols, depth) * term["times"].Int();
  return sum;
}

}  // namespace

Datum WriteSymbols(std::span<const Size> symbols) {
  if (symbols.empty()) return {};
  return Datum::List(
      symbols, [](Size symbol) { return Datum::Dict({{"min", symbol.range().min}, {"max", symbol.range().max}}); });
}

std::vector<Size> ReadSymbols(const Datum& data) {
  std::vector<Size> symbols;
  for (const Datum& range : data.Items()) {
    symbols.push_back(
        Size::Symbol(graph::kSizeFamily, static_cast<int>(symbols.size()), {range["min"].Int(), range["max"].Int()}));
    if (symbols.back().is_constant()) Refuse("malformed data: a symbol has no range");
  }
  return symbols;
}

Datum WriteSize(Size size) {
  if (size.is_constant()) return size.constant();
  return Datum::Dict({{"terms", Datum::List(size.terms(), WriteTerm)}, {"plus", size.offset()}});
}

Size ReadSize(const Datum& data, std::span<const Size> symbols) {
  const graph::SizeContext::Scope by_form(nullptr);
  return ReadNested(data, symbols, 0);
}

graph::Sizes ReadSizes(const Datum& data, std::span<const Size> symbols) {
  graph::Sizes sizes;
  for (const Datum& size : data.Items()) sizes.push_back(ReadSize(size, symbols));
  return sizes;
}

Datum WriteSizeCondition(const graph::Condition& condition) {
  return Datum::Dict(
      {{"size", WriteSize(condition.size)}, {"is", kRelations[static_cast<size_t>(condition.relation)]}});
}

graph::Condition ReadSizeCondition(const Datum& data, std::span<const graph::Size> symbols) {
  return {ReadSize(data["size"], symbols),
          static_cast<graph::Condition::Relation>(data["is"].Among(kRelations, "relation"))};
}

}  // namespace dynamo::runtime::storage
