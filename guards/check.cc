#include "guards/check.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace dynamo::guards {
namespace {

using bridge::Ref;

bool SameBits(double a, double b) { return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b); }

PyObject* ValueOf(SourceId id, PyObject* const* values) { return values[static_cast<size_t>(id)]; }

bool HasKeys(PyObject* dict, PyObject* keys) {
  if (PyDict_GET_SIZE(dict) != PyTuple_GET_SIZE(keys)) return false;
  if (PyODict_Check(dict)) {
    const Ref actual = KeysOf(dict);
    if (!actual) bridge::DropException();
    return actual && SameConstant(actual.get(), keys);
  }
  PyObject* key = nullptr;
  for (Py_ssize_t position = 0, i = 0; PyDict_Next(dict, &position, &key, nullptr) != 0; ++i) {
    if (!SameConstant(key, PyTuple_GET_ITEM(keys, i))) return false;
  }
  return true;
}

// The last of `type`'s bases that adds a field to its instances. A `__dict__` is found through the type, and is none.
PyTypeObject* SolidBase(PyTypeObject* type) {
  while (PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) != 0 && type->tp_basicsize == type->tp_base->tp_basicsize) {
    type = type->tp_base;
  }
  return type;
}

bool HasLayout(PyObject* value, PyTypeObject* type) {
  const bool lacks_fields = PyType_Check(value) && PyType_HasFeature(bridge::AsType(value), Py_TPFLAGS_HEAPTYPE) == 0;
  return !lacks_fields && PyObject_TypeCheck(value, SolidBase(type)) != 0;
}

bool AreDistinct(const Check& check, PyObject* const* values) {
  absl::InlinedVector<PyObject*, 8> marked;
  for (const SourceId id : std::span(check.others).first(check.length)) {
    if (ValueOf(id, values) != AbsentDict()) marked.push_back(ValueOf(id, values));
  }
  std::ranges::sort(marked);
  return std::ranges::adjacent_find(marked) == marked.end() &&
         std::ranges::none_of(std::span(check.others).subspan(check.length),
                              [&](SourceId id) { return std::ranges::binary_search(marked, ValueOf(id, values)); });
}

// The first part of a check of sizes that fails, or nothing.
std::optional<graph::Condition> FailedCondition(const Check& check, PyObject* const* values) {
  absl::InlinedVector<int64_t, 32> numbers;
  for (const graph::Size symbol : check.sizes->symbols) {
    PyObject* value = ValueOf(check.others[numbers.size()], values);
    int overflow = value != nullptr && PyLong_CheckExact(value) ? 0 : 1;
    const int64_t number = numbers.emplace_back(overflow == 0 ? PyLong_AsLongLongAndOverflow(value, &overflow) : 0);
    const graph::Range range = symbol.range();
    if (overflow > 0 || (overflow == 0 && number > range.max)) return LessEqual(symbol, range.max);
    if (overflow < 0 || number < range.min) return LessEqual(range.min, symbol);
  }
  for (const graph::Condition& condition : check.sizes->conditions) {
    if (!condition.HoldsFor({numbers.data(), numbers.size()})) return condition;
  }
  return std::nullopt;
}

// Such as "x.size(0) <= 512".
std::string Spell(const graph::Condition& condition, const Check& check, std::span<const Source> sources) {
  std::vector<std::pair<std::string, std::string>> names;
  for (const graph::Size symbol : condition.size.Symbols()) {
    names.emplace_back(symbol.ToString(), NameOf(sources, check.others[symbol.AsAtom()->index]));
  }
  return absl::StrReplaceAll(condition.ToString(), names);
}

std::string DescribeSizes(const Check& check, std::span<const Source> sources) {
  std::vector<std::string> parts;
  for (const graph::Size symbol : check.sizes->symbols) {
    if (symbol.range().min >= 0) parts.push_back(Spell(LessEqual(symbol.range().min, symbol), check, sources));
  }
  for (const graph::Condition& condition : check.sizes->conditions) parts.push_back(Spell(condition, check, sources));
  return parts.empty() ? "the symbolic ints are in range" : absl::StrJoin(parts, " and ");
}

// Shows a value without running the user's `__repr__`.
std::string Show(PyObject* value) {
  constexpr size_t kMaxLength = 120;
  if (PyType_Check(value)) return bridge::AsType(value)->tp_name;
  const bool plain = PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_HEAPTYPE) == 0 && !PyObject_IS_GC(value);
  if (PyTuple_CheckExact(value)) {
    const std::span items(PySequence_Fast_ITEMS(value), PyTuple_GET_SIZE(value));
    const auto show = [](std::string* out, PyObject* item) { out->append(PyTuple_Check(item) ? "(...)" : Show(item)); };
    return absl::StrCat("(", absl::StrJoin(items, ", ", show).substr(0, kMaxLength), ")");
  }
  return plain ? bridge::Repr(value).substr(0, kMaxLength) : absl::StrCat("<", Py_TYPE(value)->tp_name, " object>");
}

std::string JoinNames(std::span<const SourceId> ids, std::span<const Source> sources) {
  constexpr size_t kShown = 6;
  const auto name = [&](std::string* out, SourceId id) { out->append(NameOf(sources, id)); };
  return absl::StrJoin(ids.first(std::min(ids.size(), kShown)), ", ", name) + (ids.size() > kShown ? ", ..." : "");
}

}  // namespace

bool SameConstant(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_Check(a)) return SameBits(PyFloat_AS_DOUBLE(a), PyFloat_AS_DOUBLE(b));
  if (PyComplex_Check(a)) {
    return SameBits(PyComplex_RealAsDouble(a), PyComplex_RealAsDouble(b)) &&
           SameBits(PyComplex_ImagAsDouble(a), PyComplex_ImagAsDouble(b));
  }
  if (PyTuple_Check(a)) {
    return std::ranges::equal(std::span(PySequence_Fast_ITEMS(a), PyTuple_GET_SIZE(a)),
                              std::span(PySequence_Fast_ITEMS(b), PyTuple_GET_SIZE(b)), SameConstant);
  }
  if (PyRange_Check(a)) return bridge::Repr(a) == bridge::Repr(b);  // `==` only compares the items.
  if (PyType_Check(a)) return false;                                // `==` could run a metaclass's code.
  const int equal = PyObject_RichCompareBool(a, b, Py_EQ);
  if (equal < 0) bridge::DropException();
  return equal > 0;
}

Ref KeysOf(PyObject* dict) {
  const Ref iterator = Ref::Steal((PyODict_Check(dict) ? PyODict_Type : PyDict_Type).tp_iter(dict));
  return iterator ? Ref::Steal(PySequence_Tuple(iterator.get())) : Ref();
}

Ref ValuesOf(PyObject* dict) {
  PyObject* base = bridge::AsObject(PyODict_Check(dict) ? &PyODict_Type : &PyDict_Type);
  const Ref view = bridge::CallMethod(base, "values", {dict});
  return view ? Ref::Steal(PySequence_Tuple(view.get())) : Ref();
}

bool Holds(const Check& check, PyObject* const* values) {
  if (check.kind == Check::Kind::kDistinct) return AreDistinct(check, values);
  if (check.kind == Check::Kind::kSizes) return !FailedCondition(check, values);
  PyObject* const value = ValueOf(check.source, values);
  if (value == nullptr) return check.kind == Check::Kind::kAbsent;
  switch (check.kind) {
    case Check::Kind::kPresent:
      return true;
    case Check::Kind::kType:
      return bridge::AsObject(Py_TYPE(value)) == check.expected.get();
    case Check::Kind::kIs:
      return value == check.expected.get();
    case Check::Kind::kEquals:
      return SameConstant(value, check.expected.get());
    case Check::Kind::kLength:
      return (PyDict_Check(value) ? PyDict_GET_SIZE(value) : Py_SIZE(value)) == check.length;
    case Check::Kind::kKeys:
      return HasKeys(value, check.expected.get());
    case Check::Kind::kTensor:
      return check.facts->Matches(value);
    case Check::Kind::kSame:
      return value == ValueOf(check.others[0], values);
    case Check::Kind::kLayout:
      return HasLayout(value, bridge::AsType(check.expected.get()));
    case Check::Kind::kUsable:
      return bridge::AsObject(Py_TYPE(value)) == check.expected.get() && check.facts->Matches(value);
    case Check::Kind::kAbsent:
    case Check::Kind::kDistinct:
    case Check::Kind::kSizes:
      break;
  }
  return false;
}

std::string Describe(const Check& check, std::span<const Source> sources) {
  if (check.kind == Check::Kind::kDistinct) return JoinNames(check.others, sources) + " are distinct objects";
  if (check.kind == Check::Kind::kSizes) return DescribeSizes(check, sources);
  const std::string name = NameOf(sources, check.source);
  switch (check.kind) {
    case Check::Kind::kPresent:
      return name + " exists";
    case Check::Kind::kAbsent:
      return name + " does not exist";
    case Check::Kind::kType:
      return absl::StrCat("type(", name, ") is ", Show(check.expected.get()));
    case Check::Kind::kIs:
      return absl::StrCat(name, " is ", Show(check.expected.get()));
    case Check::Kind::kEquals:
      return absl::StrCat(name, " == ", Show(check.expected.get()));
    case Check::Kind::kLength:
      return absl::StrCat("len(", name, ") == ", check.length);
    case Check::Kind::kKeys:
      return absl::StrCat("the keys of ", name, " are ", Show(check.expected.get()));
    case Check::Kind::kLayout:
      return absl::StrCat(name, " is laid out like a ", Show(check.expected.get()));
    case Check::Kind::kTensor:
    case Check::Kind::kUsable:
      return absl::StrCat(name, " is ", check.facts->ToString());
    case Check::Kind::kSame:
      return absl::StrCat(name, " is ", NameOf(sources, check.others[0]));
    case Check::Kind::kDistinct:
    case Check::Kind::kSizes:
      break;
  }
  return {};
}

std::string Explain(const Check& check, std::span<const Source> sources, PyObject* const* values) {
  if (const auto failed = check.kind == Check::Kind::kSizes ? FailedCondition(check, values) : std::nullopt) {
    return "expected that " + Spell(*failed, check, sources);
  }
  std::string expected = "expected that " + Describe(check, sources);
  if (!check.has_source()) return expected;
  PyObject* const value = ValueOf(check.source, values);
  if (value == nullptr) return NameOf(sources, check.source) + " no longer exists";
  switch (check.kind) {
    case Check::Kind::kTensor:
      return absl::StrCat(NameOf(sources, check.source), ": ", check.facts->Explain(value));
    case Check::Kind::kType:
      return absl::StrCat(expected, ", got ", Py_TYPE(value)->tp_name);
    case Check::Kind::kIs:
    case Check::Kind::kEquals:
      return absl::StrCat(expected, ", got ", Show(value));
    default:
      return expected;
  }
}

}  // namespace dynamo::guards
