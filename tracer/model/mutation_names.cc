#include "tracer/model/mutation_names.h"

#include <optional>
#include <string>

#include "absl/strings/str_cat.h"

namespace dynamo::tracer {
namespace {

// What precedes a key of `dict` in its name, if the keys are attributes or globals.
std::optional<std::string> NamespacePrefix(Tracer& t, const Object& dict) {
  if (t.guards.source(dict.source).label == ".__globals__") return "";
  if (dict.owner && AsObject(dict.owner)->existed()) return t.guards.NameOf(AsObject(dict.owner)->source) + ".";
  const std::string name = t.guards.NameOf(dict.source);
  for (const char* table : {"._modules", "._parameters", "._buffers"}) {
    if (name.ends_with(table)) return name.substr(0, name.rfind('.') + 1);
  }
  return std::nullopt;
}

}  // namespace

void NameMutations(Tracer& t, const Object& object, bool contents_changed) {
  if (object.type() == &PyCell_Type) return;  // The instruction that wrote it has named it.
  for (const Object::Field& field : object.fields) {
    t.mutated.push_back(absl::StrCat(t.guards.NameOf(object.source), ".", bridge::Str(PyDescr_NAME(field.descriptor))));
  }
  if (!contents_changed) return;
  const std::optional<std::string> prefix = NamespacePrefix(t, object);
  if (!prefix || object.payload || !object.appended.empty()) {
    t.mutated.push_back(t.guards.NameOf(object.source));
    return;
  }
  for (const auto& write : object.writes.writes()) {
    t.mutated.push_back(*prefix + (PyUnicode_Check(write.key.get()) ? bridge::Str(write.key.get()) : "<key>"));
  }
}

}  // namespace dynamo::tracer
