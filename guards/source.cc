#include "guards/source.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace dynamo::guards {
namespace {

constexpr int kMaxNameDepth = 40;
constexpr int kCallNameDepth = 8;  // What a call costs of that depth: its arguments multiply the name's length.

std::string ConstantName(PyObject* object) {
  if (PyType_Check(object)) return bridge::AsType(object)->tp_name;
  if (PyModule_Check(object)) {
    if (PyObject* name = PyDict_GetItemString(PyModule_GetDict(object), "__name__")) return bridge::Str(name);
  }
  const bool plain = PyLong_CheckExact(object) || PyFloat_CheckExact(object) || PyUnicode_CheckExact(object);
  return plain ? bridge::Repr(object) : absl::StrCat("<", Py_TYPE(object)->tp_name, ">");
}

std::string Name(std::span<const Source> sources, SourceId id, int depth);

std::string ItemName(std::span<const Source> sources, const Source& source, int depth) {
  const Source& dict = sources[static_cast<size_t>(source.parent)];
  std::string owner = Name(sources, source.parent, depth + 1);
  if (PyUnicode_Check(source.object.get())) {
    std::string key = bridge::Str(source.object.get());
    if (dict.label == ".__globals__" || dict.label == ".__builtins__") return key;
    std::string_view stem = owner;
    for (const char* table : {".__dict__", "._modules", "._parameters", "._buffers"}) {
      if (absl::ConsumeSuffix(&stem, table)) return absl::StrCat(stem, ".", key);
    }
  }
  return absl::StrCat(owner, "[", bridge::Repr(source.object.get()), "]");
}

std::string CallName(std::span<const Source> sources, const Source& source, int depth) {
  std::string name;
  std::string_view pattern = source.label;
  for (const SourceId argument : source.arguments) {
    const size_t hole = pattern.find("{}");
    if (hole == std::string_view::npos) break;
    absl::StrAppend(&name, pattern.substr(0, hole), Name(sources, argument, depth + kCallNameDepth));
    pattern.remove_prefix(hole + 2);
  }
  return absl::StrCat(name, pattern);
}

std::string Name(std::span<const Source> sources, SourceId id, int depth) {
  if (depth > kMaxNameDepth) return "...";
  const Source& source = sources[static_cast<size_t>(id)];
  switch (source.kind) {
    case Source::Kind::kFunction:
    case Source::Kind::kLocal:
      return source.label;
    case Source::Kind::kConstant:
      return ConstantName(source.object.get());
    case Source::Kind::kItem:
      return ItemName(sources, source, depth);
    case Source::Kind::kElement:
      return absl::StrCat(Name(sources, source.parent, depth + 1), "[", source.index, "]");
    case Source::Kind::kInstanceDict:
      return Name(sources, source.parent, depth + 1) + ".__dict__";
    case Source::Kind::kPointer:
      // A label that is not an attribute is the name of the closure variable that the pointer holds.
      if (!absl::StartsWith(source.label, ".")) return source.label;
      return Name(sources, source.parent, depth + 1) + source.label;
    case Source::Kind::kTypeAttribute:
      return absl::StrCat(Name(sources, source.parent, depth + 1), ".", bridge::Str(source.object.get()));
    case Source::Kind::kCall:
      return CallName(sources, source, depth);
  }
  return {};
}

}  // namespace

PyObject* AbsentDict() {
  static PyObject* const dict = PyDict_New();
  return dict;
}

std::string NameOf(std::span<const Source> sources, SourceId id) { return Name(sources, id, 0); }

}  // namespace dynamo::guards
