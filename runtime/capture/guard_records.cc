#include "runtime/capture/guard_records.h"

#include <algorithm>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "runtime/capture/source_values.h"
#include "runtime/skip_rules.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using guards::Check;
using guards::GuardSet;
using guards::SourceId;

struct GuardType {
  const char* name;
  int specificity;
};

bool ChecksLengthByCall(const Check& check, const GuardSet& guards) {
  return check.source != SourceId::kNone && guards.source(check.source).label == "len({})";
}

GuardType TypeOf(const Check& check, const GuardSet& guards) {
  if (ChecksLengthByCall(check, guards)) return {"SEQUENCE_LENGTH", 2};
  switch (check.kind) {
    case Check::Kind::kPresent:
      return {"HASATTR", 0};
    case Check::Kind::kAbsent:
      return {guards.source(check.source).kind == guards::Source::Kind::kItem ? "DICT_CONTAINS" : "HASATTR", 0};
    case Check::Kind::kType:
    case Check::Kind::kLayout:
      return {check.expected.get() == bridge::AsObject(Py_TYPE(Py_None)) ? "CONSTANT_MATCH" : "TYPE_MATCH", 1};
    case Check::Kind::kIs: {
      PyObject* expected = check.expected.get();
      return {expected == Py_None || PyBool_Check(expected) ? "CONSTANT_MATCH" : "ID_MATCH", 3};
    }
    case Check::Kind::kEquals:
      return {"CONSTANT_MATCH", 3};
    case Check::Kind::kLength:
      return {"SEQUENCE_LENGTH", 2};
    case Check::Kind::kKeys:
      return {"DICT_KEYS_MATCH", 3};
    case Check::Kind::kTensor:
    case Check::Kind::kUsable:
      return {"TENSOR_MATCH", 3};
    case Check::Kind::kSame:
      return {"DUPLICATE_INPUT", 2};
    case Check::Kind::kSizes:
      return {"SHAPE_ENV", 2};
    case Check::Kind::kDistinct:
      break;
  }
  return {"NO_ALIASING", 2};
}

// The source that a check is filed under.
SourceId SubjectOf(const Check& check, const GuardSet& guards) {
  if (!check.has_source()) return check.others.front();
  return ChecksLengthByCall(check, guards) ? guards.source(check.source).arguments.front() : check.source;
}

// Tells the sources that are reached through globals from those that are reached from the frame's own values.
class Scopes {
 public:
  explicit Scopes(const GuardSet& guards) : guards_(guards) {
    for (const Check& check : guards.parts().checks) {
      const bool identifies = check.kind == Check::Kind::kType || check.kind == Check::Kind::kIs;
      if (!identifies || IsGlobal(check.source)) continue;
      local_constants_.insert(check.expected.get());
      if (!PyType_Check(check.expected.get())) continue;
      PyObject* bases = bridge::AsType(check.expected.get())->tp_mro;
      local_constants_.insert(PySequence_Fast_ITEMS(bases), PySequence_Fast_ITEMS(bases) + Py_SIZE(bases));
    }
  }

  bool IsGlobal(SourceId id) const {
    return std::ranges::any_of(PathOf(guards_, id), [this](SourceId step) {
      const guards::Source& source = guards_.source(step);
      if (source.kind == guards::Source::Kind::kConstant) return !local_constants_.contains(source.object.get());
      return source.label == ".__globals__" || source.label == ".__builtins__";
    });
  }

 private:
  const GuardSet& guards_;
  absl::flat_hash_set<PyObject*> local_constants_;  // Such as the class of an argument.
};

bool Append(const Ref& list, const Ref& item) { return list && item && PyList_Append(list.get(), item.get()) == 0; }

class Describer {
 public:
  Describer(const GuardSet& guards, guards::FrameValues frame)
      : guards_(guards), scopes_(guards), values_(guards, Wanted(guards), frame) {}

  Ref Describe(const GuardRecord& record) const {
    return record.checks.empty() ? DescribeCondition(record.conditions.front()) : DescribeChecks(record.checks);
  }

 private:
  static std::vector<SourceId> Wanted(const GuardSet& guards) {
    std::vector<SourceId> wanted;
    for (const Check& check : guards.parts().checks) {
      const SourceId subject = SubjectOf(check, guards);
      const std::vector<SourceId> path = PathOf(guards, subject);
      if (const size_t first = check.kind == Check::Kind::kAbsent ? 1 : 0; first < path.size())
        wanted.push_back(path[first]);
    }
    return wanted;
  }

  Ref DescribeCondition(size_t position) const {
    constexpr const char* kType = "GLOBAL_STATE";
    const Ref text = bridge::NewString(guards_.parts().conditions[position].first);
    if (!text) return {};
    return Ref::Steal(Py_BuildValue("{ss ss s[s] s[O] sO sO sO}", "name", "", "guard_type", kType, "guard_types", kType,
                                    "code_list", text.get(), "is_global", Py_False, "origin", Py_None, "module",
                                    Py_None));
  }

  Ref DescribeChecks(std::span<const size_t> positions) const {
    const Ref types = Ref::Steal(PyList_New(0));
    const Ref lines = Ref::Steal(PyList_New(0));
    const Check* main = &guards_.parts().checks[positions.front()];
    for (const size_t position : positions) {
      const Check& check = guards_.parts().checks[position];
      if (TypeOf(check, guards_).specificity > TypeOf(*main, guards_).specificity) main = &check;
      if (!Append(types, bridge::NewString(TypeOf(check, guards_).name)) ||
          !Append(lines, bridge::NewString(guards::Describe(check, guards_.parts().sources)))) {
        return {};
      }
    }
    const SourceId subject = SubjectOf(*main, guards_);
    const Ref name = bridge::NewString(guards_.NameOf(subject));
    const Ref origin = name ? OriginOf(*main) : Ref();
    if (!origin) return {};
    Ref fields = Ref::Steal(Py_BuildValue("{sO ss sO sO sO sO sO}", "name", name.get(), "guard_type",
                                          TypeOf(*main, guards_).name, "guard_types", types.get(), "code_list",
                                          lines.get(), "is_global", scopes_.IsGlobal(subject) ? Py_True : Py_False,
                                          "origin", origin.get(), "module", ModuleClassOf(subject)));
    PyObject* value = values_.Of(subject);
    if (!fields || value == nullptr || value == guards::AbsentDict()) return fields;
    return PyDict_SetItemString(fields.get(), "value", value) == 0 ? fields : Ref();
  }

  Ref OriginOf(const Check& check) const {
    if (check.origin < 0) return Ref::Borrow(Py_None);
    const auto& [file, line] = guards_.parts().origins[check.origin];
    return bridge::NewTuple({bridge::NewString(file).get(), bridge::NewInt(line).get()});
  }

  PyObject* ModuleClassOf(SourceId id) const {
    for (const SourceId step : PathOf(guards_, id)) {
      PyObject* value = values_.Of(step);
      if (value != nullptr && IsTorchModule(value)) return bridge::AsObject(Py_TYPE(value));
    }
    return Py_None;
  }

  const GuardSet& guards_;
  const Scopes scopes_;
  const SourceValues values_;
};

}  // namespace

std::vector<GuardRecord> GroupGuards(const GuardSet& guards) {
  std::vector<GuardRecord> records;
  records.reserve(guards.parts().conditions.size());
  for (size_t i = 0; i < guards.parts().conditions.size(); ++i) records.push_back({.conditions = {i}});
  absl::flat_hash_map<SourceId, size_t> record_of;
  for (size_t i = 0; i < guards.parts().checks.size(); ++i) {
    const Check& check = guards.parts().checks[i];
    if (check.kind == Check::Kind::kUsable) continue;
    const size_t position = !check.has_source()
                                ? records.size()
                                : record_of.try_emplace(SubjectOf(check, guards), records.size()).first->second;
    if (position == records.size()) records.emplace_back();
    records[position].checks.push_back(i);
  }
  return records;
}

Ref DescribeGuards(const GuardSet& guards, std::span<const GuardRecord> records, guards::FrameValues frame) {
  const Describer describer(guards, frame);
  Ref list = Ref::Steal(PyList_New(0));
  for (const GuardRecord& record : records) {
    if (!Append(list, describer.Describe(record))) return {};
  }
  return list;
}

}  // namespace dynamo::runtime
