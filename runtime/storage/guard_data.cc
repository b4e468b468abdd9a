#include "runtime/storage/guard_data.h"

#include <array>
#include <limits>
#include <memory>

#include "runtime/storage/size_data.h"
#include "tracer/conditions.h"

namespace dynamo::runtime::storage {
namespace {

using bridge::Ref;
using bridge::TensorFacts;
using guards::Check;
using guards::Source;
using guards::SourceId;

// In the order of the enums. A stored name never changes.
constexpr std::array kSourceKinds = {"function",      "local",   "constant",       "item", "element",
                                     "instance_dict", "pointer", "type_attribute", "call"};
constexpr std::array kCheckKinds = {"present", "absent", "type",     "is",     "equals", "length", "keys",
                                    "tensor",  "same",   "distinct", "layout", "usable", "sizes"};
static_assert(kSourceKinds.size() == static_cast<size_t>(Source::Kind::kLast) + 1);
static_assert(kCheckKinds.size() == static_cast<size_t>(Check::Kind::kLast) + 1);

constexpr size_t kAnyIndex = std::numeric_limits<int32_t>::max();  // GuardSet::FromParts() checks the ranges.

Datum WriteId(SourceId id) { return id == SourceId::kNone ? Datum() : Datum(static_cast<int32_t>(id)); }
Datum WriteIds(const std::vector<SourceId>& ids) { return ids.empty() ? Datum() : Datum::List(ids, WriteId); }
SourceId ReadId(const Datum& data) { return data ? static_cast<SourceId>(data.Index(kAnyIndex)) : SourceId::kNone; }

Py_ssize_t IntOrZero(const Datum& data) { return data ? data.Index(kAnyIndex) : 0; }

// Lookups by name are faster with, and those in classes are only cached for, interned strings.
Ref Interned(Ref object) {
  PyObject* raw = object.release();
  if (raw != nullptr && PyUnicode_CheckExact(raw)) PyUnicode_InternInPlace(&raw);
  return Ref::Steal(raw);
}

Datum WriteSource(const Source& source) {
  return Datum::Dict({{"kind", kSourceKinds[static_cast<size_t>(source.kind)]},
                      {"parent", WriteId(source.parent)},
                      {"index", source.index != 0 ? source.index : Datum()},
                      {"immutable", source.immutable ? true : Datum()},
                      {"object", source.object},
                      {"arguments", WriteIds(source.arguments)},
                      {"label", source.label.empty() ? Datum() : source.label}});
}

Source ReadSource(const Datum& data) {
  const Datum label = data.Find("label");
  return {.kind = static_cast<Source::Kind>(data["kind"].Among(kSourceKinds, "source")),
          .immutable = data.Find("immutable").Bool(),
          .parent = ReadId(data.Find("parent")),
          .index = IntOrZero(data.Find("index")),
          .object = Interned(data.Find("object").object()),
          .arguments = data.Find("arguments").Map(ReadId),
          .label = label ? label.Text() : ""};
}

Datum WriteFacts(const TensorFacts& facts) {
  if (facts.device() != bridge::kCpu) Refuse("code for CUDA tensors cannot be stored");
  return Datum::Dict({{"dtype", Ref::Borrow(facts.dtype())},
                      {"sizes", Datum::List(facts.sizes())},
                      {"strides", Datum::List(facts.strides())},
                      {"requires_grad", facts.requires_grad()},
                      {"inference", facts.is_inference()}});
}

std::shared_ptr<const TensorFacts> ReadFacts(const Datum& data) {
  if (!data) return nullptr;
  return std::make_shared<const TensorFacts>(OrRefuse(
      TensorFacts::Make(data["dtype"].object().get(), data["sizes"].Map(&Datum::Int), data["strides"].Map(&Datum::Int),
                        data["requires_grad"].Bool(), data["inference"].Bool())));
}

Datum WriteSizeFacts(const guards::SizeFacts& facts) {
  return Datum::Dict(
      {{"symbols", WriteSymbols(facts.symbols)}, {"conditions", Datum::List(facts.conditions, WriteSizeCondition)}});
}

std::shared_ptr<const guards::SizeFacts> ReadSizeFacts(const Datum& data) {
  if (!data) return nullptr;
  auto facts = std::make_shared<guards::SizeFacts>(ReadSymbols(data["symbols"]));
  facts->conditions =
      data["conditions"].Map([&](const Datum& condition) { return ReadSizeCondition(condition, facts->symbols); });
  return facts;
}

Datum WriteCheck(const Check& check) {
  return Datum::Dict({{"kind", kCheckKinds[static_cast<size_t>(check.kind)]},
                      {"source", WriteId(check.source)},
                      {"expected", check.expected},
                      {"length", check.length != 0 ? check.length : Datum()},
                      {"others", WriteIds(check.others)},
                      {"tensor", check.facts != nullptr ? WriteFacts(*check.facts) : Datum()},
                      {"sizes", check.sizes != nullptr ? WriteSizeFacts(*check.sizes) : Datum()},
                      {"origin", check.origin >= 0 ? check.origin : Datum()}});
}

Check ReadCheck(const Datum& data) {
  const Datum origin = data.Find("origin");
  return {.kind = static_cast<Check::Kind>(data["kind"].Among(kCheckKinds, "check")),
          .source = ReadId(data.Find("source")),
          .expected = data.Find("expected").object(),
          .length = IntOrZero(data.Find("length")),
          .others = data.Find("others").Map(ReadId),
          .facts = ReadFacts(data.Find("tensor")),
          .origin = origin ? origin.Index(kAnyIndex) : -1,
          .sizes = ReadSizeFacts(data.Find("sizes"))};
}

Datum WriteCondition(const std::pair<std::string, guards::Condition>& described) {
  const auto& [description, condition] = described;
  return Datum::Dict({{"kind", condition.kind}, {"arguments", condition.arguments}, {"text", description}});
}

std::pair<std::string, guards::Condition> ReadCondition(const Datum& data) {
  const std::vector<Ref> arguments = data.Find("arguments").Objects();
  guards::GuardSet single;
  if (!tracer::ExpectCondition(single, data["kind"].Text(), Checked(bridge::NewTuple(arguments)).get())) {
    Refuse("a condition of the guards is malformed: " + bridge::TakeExceptionText());
  }
  return single.parts().conditions.front();
}

Datum WriteOrigin(const guards::Origin& origin) { return Datum::Dict({{"file", origin.file}, {"line", origin.line}}); }

guards::Origin ReadOrigin(const Datum& data) { return {data["file"].Text(), static_cast<int>(data["line"].Int())}; }

}  // namespace

Datum WriteGuards(const guards::GuardSet& guards) {
  const guards::GuardSet::Parts& parts = guards.parts();
  return Datum::Dict({{"sources", Datum::List(parts.sources, WriteSource)},
                      {"checks", Datum::List(parts.checks, WriteCheck)},
                      {"conditions", Datum::List(parts.conditions, WriteCondition)},
                      {"origins", Datum::List(parts.origins, WriteOrigin)}});
}

guards::GuardSet ReadGuards(const Datum& data, size_t value_count) {
  return OrRefuse(guards::GuardSet::FromParts({.sources = data["sources"].Map(ReadSource),
                                               .checks = data["checks"].Map(ReadCheck),
                                               .conditions = data["conditions"].Map(ReadCondition),
                                               .origins = data["origins"].Map(ReadOrigin)},
                                              value_count));
}

}  // namespace dynamo::runtime::storage
