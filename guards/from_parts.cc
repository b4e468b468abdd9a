// GuardSet::FromParts(): refusing a description that could not be evaluated.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "guards/guard_set.h"

namespace dynamo::guards {
namespace {

bool IsBelow(SourceId id, size_t limit) { return static_cast<size_t>(id) < limit; }

bool AreBelow(std::span<const SourceId> ids, size_t limit) {
  return std::ranges::all_of(ids, [limit](SourceId id) { return IsBelow(id, limit); });
}

bool IsClass(const bridge::Ref& object) { return object && PyType_Check(object.get()); }

// `earlier` are the sources before this one.
bool IsWellFormed(const Source& source, std::span<const Source> earlier, size_t local_count) {
  const bool has_parent = IsBelow(source.parent, earlier.size());
  if (!has_parent && source.parent != SourceId::kNone) return false;
  if (!AreBelow(source.arguments, earlier.size())) return false;
  switch (source.kind) {
    case Source::Kind::kFunction:
      return true;
    case Source::Kind::kLocal:
      return static_cast<size_t>(source.index) < local_count;
    case Source::Kind::kConstant:
      return static_cast<bool>(source.object);
    case Source::Kind::kItem:
      return has_parent && source.object;
    case Source::Kind::kElement:
      return has_parent && source.index >= 0;
    case Source::Kind::kInstanceDict:
      return has_parent;
    case Source::Kind::kPointer:
      return has_parent && source.index > 0 && source.index % sizeof(PyObject*) == 0;
    case Source::Kind::kTypeAttribute: {
      if (!has_parent || !source.object || !PyUnicode_Check(source.object.get())) return false;
      const Source& type = earlier[static_cast<size_t>(source.parent)];
      return type.kind == Source::Kind::kConstant && IsClass(type.object);
    }
    case Source::Kind::kCall:
      return source.object && PyCallable_Check(source.object.get()) != 0;
  }
  return false;
}

bool IsWellFormed(const SizeFacts& facts, size_t symbol_count) {
  const auto is_declared = [&](graph::Size symbol) {
    const auto index = static_cast<size_t>(symbol.AsAtom()->index);
    return symbol.is_fixed() && index < symbol_count && SameForm(facts.symbols[index], symbol);
  };
  const auto is_symbol = [](graph::Size size) {
    return size.AsAtom() != nullptr && size.AsAtom()->kind == graph::Atom::Kind::kSymbol;
  };
  return facts.symbols.size() == symbol_count && std::ranges::all_of(facts.symbols, is_symbol) &&
         std::ranges::all_of(facts.symbols, is_declared) &&
         std::ranges::all_of(facts.conditions, [&](const graph::Condition& condition) {
           return std::ranges::all_of(condition.size.Symbols(), is_declared);
         });
}

bool IsWellFormed(const Check& check, const GuardSet::Parts& parts) {
  if (check.origin < -1 || check.origin >= std::ssize(parts.origins)) return false;
  if (!AreBelow(check.others, parts.sources.size())) return false;
  if (check.has_source() ? !IsBelow(check.source, parts.sources.size()) : check.source != SourceId::kNone) {
    return false;
  }
  switch (check.kind) {
    case Check::Kind::kPresent:
    case Check::Kind::kAbsent:
      return true;
    case Check::Kind::kType:
    case Check::Kind::kLayout:
      return IsClass(check.expected);
    case Check::Kind::kIs:
    case Check::Kind::kEquals:
      return static_cast<bool>(check.expected);
    case Check::Kind::kLength:
      return check.length >= 0;
    case Check::Kind::kKeys:
      return check.expected && PyTuple_Check(check.expected.get());
    case Check::Kind::kTensor:
      return check.facts != nullptr;
    case Check::Kind::kUsable:
      return check.facts != nullptr && IsClass(check.expected);
    case Check::Kind::kSame:
      return check.others.size() == 1;
    case Check::Kind::kDistinct:
      return static_cast<size_t>(check.length) <= check.others.size();
    case Check::Kind::kSizes:
      return check.sizes != nullptr && !check.others.empty() && IsWellFormed(*check.sizes, check.others.size());
  }
  return false;
}

absl::Status Malformed(std::string_view part, size_t position) {
  return absl::InvalidArgumentError(absl::StrCat(part, " ", position, " of the guards is malformed"));
}

}  // namespace

absl::StatusOr<GuardSet> GuardSet::FromParts(Parts parts, size_t local_count) {
  for (size_t i = 0; i < parts.sources.size(); ++i) {
    if (!IsWellFormed(parts.sources[i], std::span(parts.sources).first(i), local_count)) return Malformed("source", i);
  }
  for (size_t i = 0; i < parts.checks.size(); ++i) {
    if (!IsWellFormed(parts.checks[i], parts)) return Malformed("check", i);
  }
  for (size_t i = 0; i < parts.conditions.size(); ++i) {
    const Condition& condition = parts.conditions[i].second;
    if (!condition.holds || !condition.explain) return Malformed("condition", i);
  }
  GuardSet guards;
  guards.parts_ = std::move(parts);
  return guards;
}

}  // namespace dynamo::guards
