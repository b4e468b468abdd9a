#include "guards/guard_set.h"

namespace dynamo::guards {

using bridge::Ref;
using Kind = Source::Kind;

SourceId GuardSet::Intern(Kind kind, SourceId parent, Py_ssize_t index, PyObject* object, std::string_view label) {
  const auto [entry, added] =
      known_sources_.try_emplace({kind, parent, index, object}, static_cast<SourceId>(parts_.sources.size()));
  if (added) {
    parts_.sources.push_back(
        {.kind = kind, .parent = parent, .index = index, .object = Ref::Borrow(object), .label = std::string(label)});
  }
  return entry->second;
}

SourceId GuardSet::Function(std::string_view name) {
  return Intern(Kind::kFunction, SourceId::kNone, 0, nullptr, name);
}

SourceId GuardSet::Local(Py_ssize_t index, std::string_view name) {
  return Intern(Kind::kLocal, SourceId::kNone, index, nullptr, name);
}

SourceId GuardSet::Constant(PyObject* object) { return Intern(Kind::kConstant, SourceId::kNone, 0, object); }

SourceId GuardSet::Item(SourceId dict, PyObject* key) { return Intern(Kind::kItem, dict, 0, key); }

SourceId GuardSet::Element(SourceId sequence, Py_ssize_t index) {
  return Intern(Kind::kElement, sequence, index, nullptr);
}

SourceId GuardSet::InstanceDict(SourceId owner) { return Intern(Kind::kInstanceDict, owner, 0, nullptr); }

SourceId GuardSet::Pointer(SourceId owner, bridge::PointerField field, std::string_view label) {
  const SourceId id = Intern(Kind::kPointer, owner, field.offset, nullptr, label);
  parts_.sources[static_cast<size_t>(id)].immutable = field.immutable;
  return id;
}

SourceId GuardSet::TypeAttribute(PyTypeObject* type, PyObject* name) {
  return Intern(Kind::kTypeAttribute, Constant(bridge::AsObject(type)), 0, name);
}

SourceId GuardSet::Call(PyObject* function, std::vector<SourceId> arguments, std::string_view pattern) {
  const auto [entry, added] =
      known_calls_.try_emplace({function, arguments}, static_cast<SourceId>(parts_.sources.size()));
  if (added) {
    parts_.sources.push_back({.kind = Kind::kCall,
                              .object = Ref::Borrow(function),
                              .arguments = std::move(arguments),
                              .label = std::string(pattern)});
  }
  return entry->second;
}

int32_t GuardSet::CurrentOrigin() {
  const Place place = locator_ ? locator_() : Place();
  if (place.code == nullptr) return -1;
  const auto [entry, added] = known_origins_.try_emplace({bridge::Str(place.code->co_filename), place.line},
                                                         static_cast<int32_t>(parts_.origins.size()));
  if (added) parts_.origins.push_back({.file = entry->first.first, .line = place.line});
  return entry->second;
}

Check* GuardSet::Add(Check::Kind kind, SourceId source, PyObject* expected, SourceId other) {
  if (!known_checks_.emplace(kind, source, other).second) return nullptr;
  parts_.checks.push_back(
      {.kind = kind, .source = source, .expected = Ref::Borrow(expected), .origin = CurrentOrigin()});
  return &parts_.checks.back();
}

void GuardSet::ExpectPresent(SourceId source, bool present) {
  Add(present ? Check::Kind::kPresent : Check::Kind::kAbsent, source);
}

void GuardSet::ExpectType(SourceId source, PyTypeObject* type) {
  const bool can_change = PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) == 0 || type == &PyModule_Type;
  if (!can_change && this->source(source).kind == Kind::kConstant) return;
  Add(Check::Kind::kType, source, bridge::AsObject(type));
}

void GuardSet::ExpectIs(SourceId source, PyObject* object) { Add(Check::Kind::kIs, source, object); }

void GuardSet::ExpectEquals(SourceId source, PyObject* constant) { Add(Check::Kind::kEquals, source, constant); }

void GuardSet::ExpectLength(SourceId source, Py_ssize_t length) {
  if (Check* check = Add(Check::Kind::kLength, source)) check->length = length;
}

void GuardSet::ExpectKeys(SourceId dict, PyObject* keys) { Add(Check::Kind::kKeys, dict, keys); }

void GuardSet::ExpectTensor(SourceId source, bridge::TensorFacts facts) {
  if (Check* check = Add(Check::Kind::kTensor, source)) {
    check->facts = std::make_shared<const bridge::TensorFacts>(std::move(facts));
  }
}

void GuardSet::ExpectSame(SourceId source, SourceId other) {
  if (source == other) return;
  if (Check* check = Add(Check::Kind::kSame, source, nullptr, other)) check->others = {other};
}

void GuardSet::ExpectDistinct(std::span<const SourceId> marked, std::span<const SourceId> rest) {
  if (marked.empty() || marked.size() + rest.size() < 2) return;
  Check check{.kind = Check::Kind::kDistinct,
              .length = std::ssize(marked),
              .others = {marked.begin(), marked.end()},
              .origin = CurrentOrigin()};
  check.others.insert(check.others.end(), rest.begin(), rest.end());
  parts_.checks.push_back(std::move(check));
}

void GuardSet::ExpectSizes(std::vector<SourceId> symbols, SizeFacts facts) {
  if (symbols.empty()) return;
  parts_.checks.push_back({.kind = Check::Kind::kSizes,
                           .others = std::move(symbols),
                           .sizes = std::make_shared<const SizeFacts>(std::move(facts))});
}

void GuardSet::Expect(std::string description, Condition condition) {
  if (known_conditions_.insert(description).second) {
    parts_.conditions.emplace_back(std::move(description), std::move(condition));
  }
}

}  // namespace dynamo::guards
