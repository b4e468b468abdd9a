#include "runtime/capture/python_source.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "bridge/python/frame_hook.h"
#include "runtime/backends/backends.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using guards::Source;
using guards::SourceId;
using side_effects::Replay;
using Bank = Replay::Register::Bank;
using Strings = std::vector<std::string>;

std::string Join(std::span<const std::string> items) { return absl::StrJoin(items, ", "); }

std::string TupleOf(std::span<const std::string> items) {
  return absl::StrCat("(", Join(items), items.size() == 1 ? ",)" : ")");
}

std::string CallOf(std::string_view function, const Strings& arguments) {
  return absl::StrCat(function, "(", Join(arguments), ")");
}

bool HasLiteral(PyObject* object) {
  if (PyLong_CheckExact(object)) {
    int overflow = 0;
    PyLong_AsLongLongAndOverflow(object, &overflow);
    return overflow == 0;
  }
  if (PyFloat_CheckExact(object)) return std::isfinite(PyFloat_AS_DOUBLE(object));
  return object == Py_None || PyBool_Check(object) || PyUnicode_CheckExact(object);
}

// Reads no attribute that could run the user's code.
std::string HintFor(PyObject* object) {
  if (PyType_Check(object)) return bridge::AsType(object)->tp_name;
  if (PyCFunction_Check(object)) return reinterpret_cast<PyCFunctionObject*>(object)->m_ml->ml_name;
  if (Py_IS_TYPE(object, &PyMethodDescr_Type) || Py_IS_TYPE(object, &PyWrapperDescr_Type)) {
    return absl::StrCat(PyDescr_TYPE(object)->tp_name, "_", bridge::Str(PyDescr_NAME(object)));
  }
  return Py_TYPE(object)->tp_name;
}

// The compiler's own C functions trust the guards for the types of their arguments.
bool TrustsTypes(PyObject* function) {
  return PyCFunction_Check(function) && PyCFunction_GET_SELF(function) == nullptr;
}

Strings ParameterNames(PyCodeObject& code) {
  Strings names;
  for (int i = 0; i < bridge::ParameterCount(code); ++i) {
    names.push_back(bridge::Str(PyTuple_GET_ITEM(code.co_localsplusnames, i)));
  }
  return names;
}

std::string Signature(const PyCodeObject& code, const Strings& names) {
  const auto keywords = names.begin() + code.co_argcount;
  auto rest = keywords + code.co_kwonlyargcount;
  Strings parts(names.begin(), keywords);
  if (code.co_posonlyargcount > 0) parts.insert(parts.begin() + code.co_posonlyargcount, "/");
  if ((code.co_flags & CO_VARARGS) != 0) {
    parts.push_back("*" + *rest++);
  } else if (code.co_kwonlyargcount > 0) {
    parts.emplace_back("*");
  }
  parts.insert(parts.end(), keywords, keywords + code.co_kwonlyargcount);
  if ((code.co_flags & CO_VARKEYWORDS) != 0) parts.push_back("**" + *rest);
  return Join(parts);
}

class ForwardWriter {
 public:
  ForwardWriter(const WholeFrame& whole, PyObject* helpers, PyObject* globals)
      : whole_(whole),
        guards_(whole.capture.guards),
        replay_(whole.capture.replay.parts()),
        helpers_(helpers),
        globals_(globals),
        parameters_(ParameterNames(code())),
        taken_(parameters_.begin(), parameters_.end()) {
    for (const guards::Check& check : guards_.parts().checks) {
      if (check.kind == guards::Check::Kind::kType) types_[check.source] = bridge::AsType(check.expected.get());
    }
  }

  Ref Write() {
    text_ = absl::StrCat("def forward(", Signature(code(), parameters_), "):\n");
    WriteSourceCalls();
    for (const SourceId id : whole_.capture.gathered) {  // All before any store.
      const bool is_parameter = guards_.source(id).kind == Source::Kind::kLocal;
      if (!variables_.contains(id) && !is_parameter) variables_[id] = Assign(guards_.NameOf(id), Expression(id));
    }
    WriteGraphCall();
    for (const Replay::Step& step : replay_.steps) computed_.push_back(WriteStep(step));
    Line("return " + Read(replay_.result));
    return failed_ ? Ref() : bridge::NewString(text_);
  }

 private:
  PyCodeObject& code() const { return *reinterpret_cast<PyCodeObject*>(whole_.code.get()); }

  void Line(std::string_view statement) { absl::StrAppend(&text_, "    ", statement, "\n"); }

  // The leading underscore keeps a name from being a keyword or from starting with a digit.
  std::string NewName(std::string_view hint) {
    constexpr size_t kMaxLength = 40;
    std::string stem = "_";
    for (const char c : hint.substr(hint.size() - std::min(hint.size(), kMaxLength))) {
      if (absl::ascii_isalnum(c) || stem.back() != '_') stem.push_back(absl::ascii_isalnum(c) ? c : '_');
    }
    std::string name = stem;
    while (!taken_.insert(name).second) name = absl::StrCat(stem, ++suffixes_[stem]);
    return name;
  }

  std::string Assign(std::string_view hint, std::string_view expression) {
    std::string name = NewName(hint);
    Line(absl::StrCat(name, " = ", expression));
    return name;
  }

  std::string Global(PyObject* object, std::string_view hint) {
    const auto [entry, added] = global_names_.try_emplace(object);
    if (added) {
      entry->second = NewName(hint);
      failed_ = failed_ || PyDict_SetItemString(globals_, entry->second.c_str(), object) < 0;
    }
    return entry->second;
  }

  std::string Constant(PyObject* object) {
    return HasLiteral(object) ? bridge::Repr(object) : Global(object, HintFor(object));
  }

  std::string Helper(const char* name, const Strings& arguments) {
    PyObject* helper = PyDict_GetItemString(helpers_, name);
    if (helper == nullptr && !std::exchange(failed_, true)) PyErr_Format(PyExc_KeyError, "no helper %s", name);
    return helper != nullptr ? CallOf(Global(helper, name), arguments) : "";
  }

  PyTypeObject* TypeOf(SourceId id) const {
    const Source& source = guards_.source(id);
    if (source.kind == Source::Kind::kConstant) return Py_TYPE(source.object.get());
    const auto found = types_.find(id);
    return found != types_.end() ? found->second : nullptr;
  }

  std::string ArgumentFor(PyObject* function, SourceId id) {
    if (!TrustsTypes(function) || !types_.contains(id)) return Expression(id);
    return Helper("exact", {Expression(id), Constant(bridge::AsObject(TypeOf(id)))});
  }

  std::string Subscript(SourceId parent, const std::string& key) {
    PyTypeObject* type = TypeOf(parent);
    if (type == nullptr || PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) == 0) {
      return absl::StrCat(Expression(parent), "[", key, "]");
    }
    PyTypeObject* base = PyType_FastSubclass(type, Py_TPFLAGS_DICT_SUBCLASS) != 0   ? &PyDict_Type
                         : PyType_FastSubclass(type, Py_TPFLAGS_LIST_SUBCLASS) != 0 ? &PyList_Type
                                                                                    : &PyTuple_Type;
    return CallOf(Constant(bridge::AsObject(base)) + ".__getitem__", {Expression(parent), key});
  }

  std::string PointerExpression(const Source& source) {
    if (!absl::StartsWith(source.label, ".")) return Expression(source.parent) + ".cell_contents";
    PyTypeObject* type = TypeOf(source.parent);
    const bool is_hidden =
        source.label == ".container" || source.label == ".mapping" || source.label == ".__objclass__";
    if (is_hidden && type != nullptr && PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) == 0) {
      return Helper("referent", {Expression(source.parent)});
    }
    return Expression(source.parent) + source.label;
  }

  std::string Expression(SourceId id) {
    if (const auto found = variables_.find(id); found != variables_.end()) return found->second;
    const Source& source = guards_.source(id);
    switch (source.kind) {
      case Source::Kind::kFunction:
        return Global(whole_.function.get(), "function");
      case Source::Kind::kLocal:
        return parameters_[source.index];
      case Source::Kind::kConstant:
        return Constant(source.object.get());
      case Source::Kind::kItem:
        if (guards_.source(source.parent).label == ".__globals__") {
          return Helper("read_global", {Expression(source.parent), Constant(source.object.get())});
        }
        return Subscript(source.parent, Constant(source.object.get()));
      case Source::Kind::kElement:
        return Subscript(source.parent, absl::StrCat(source.index));
      case Source::Kind::kInstanceDict:
        return Expression(source.parent) + ".__dict__";
      case Source::Kind::kPointer:
        return PointerExpression(source);
      case Source::Kind::kTypeAttribute:
        return Helper("class_attribute", {Expression(source.parent), Constant(source.object.get())});
      case Source::Kind::kCall:
        break;
    }
    Strings arguments;
    for (const SourceId argument : source.arguments) arguments.push_back(ArgumentFor(source.object.get(), argument));
    return CallOf(Constant(source.object.get()), arguments);
  }

  // By source: whether a gathered value is loaded through it.
  std::vector<bool> NeededSources() const {
    std::vector<bool> needed(guards_.parts().sources.size());
    for (const SourceId id : whole_.capture.gathered) needed[static_cast<size_t>(id)] = true;
    for (size_t i = needed.size(); i-- > 0;) {
      const Source& source = guards_.parts().sources[i];
      if (!needed[i]) continue;
      if (source.parent != SourceId::kNone) needed[static_cast<size_t>(source.parent)] = true;
      for (const SourceId argument : source.arguments) needed[static_cast<size_t>(argument)] = true;
    }
    return needed;
  }

  // Each once and in order, with those that take their results: a draw advances the copy of a random generator.
  void WriteSourceCalls() {
    const std::vector<bool> needed = NeededSources();
    const auto is_written = [this](SourceId id) { return variables_.contains(id); };
    for (size_t i = 0; i < needed.size(); ++i) {
      const auto id = static_cast<SourceId>(i);
      const Source& source = guards_.source(id);
      if (source.kind != Source::Kind::kCall || (!needed[i] && std::ranges::none_of(source.arguments, is_written)))
        continue;
      std::string name = Assign(guards_.NameOf(id), Expression(id));
      variables_[id] = std::move(name);
    }
  }

  void WriteGraphCall() {
    if (!whole_.capture.recording) return;
    const tracer::Recording& recording = *whole_.capture.recording;
    Strings inputs;
    for (const SourceId id : whole_.input_sources()) inputs.push_back(Expression(id));
    Strings results;
    for (const int input : PassedThrough(recording)) {
      outputs_.push_back(input >= 0 ? inputs[input] : results.emplace_back(NewName("output")));
    }
    if (!whole_.has_ops()) return;
    const std::string call = Helper("compiled_fn", inputs);
    Line(results.empty() ? call : absl::StrCat(TupleOf(results), " = ", call));
  }

  std::string Read(Replay::Register from) {
    switch (from.bank) {
      case Bank::kConstant:
        return Constant(replay_.constants[from.index].get());
      case Bank::kLoaded:
        return Expression(whole_.capture.gathered[from.index]);
      case Bank::kOutput:
        return outputs_[from.index];
      case Bank::kComputed:
        break;
    }
    return computed_[from.index];
  }

  std::string WriteCall(std::span<const Replay::Register> operands) {
    PyObject* function = replay_.constants[operands.front().index].get();
    Strings arguments;
    for (const Replay::Register operand : operands.subspan(1)) {
      const bool is_loaded = operand.bank == Bank::kLoaded;
      arguments.push_back(is_loaded ? ArgumentFor(function, whole_.capture.gathered[operand.index]) : Read(operand));
    }
    return Assign("value", CallOf(Constant(function), arguments));
  }

  // Returns the variable that has the step's result.
  std::string WriteStep(const Replay::Step& step) {
    if (step.op == Replay::Op::kCall) return WriteCall(replay_.OperandsOf(step));
    Strings operands;
    for (const Replay::Register operand : replay_.OperandsOf(step)) operands.push_back(Read(operand));
    if (step.op == Replay::Op::kTuple) return Assign("items", TupleOf(operands));
    if (step.op == Replay::Op::kList) return Assign("list", absl::StrCat("[", Join(operands), "]"));
    if (step.op == Replay::Op::kNewDict) return Assign("dict", "{}");
    Line(Helper(step.op == Replay::Op::kSetItem ? "set_item" : "del_item", operands));
    return "None";
  }

  const WholeFrame& whole_;
  const guards::GuardSet& guards_;
  const Replay::Parts& replay_;
  PyObject* helpers_;
  PyObject* globals_;
  const Strings parameters_;
  absl::flat_hash_set<std::string> taken_;
  absl::flat_hash_map<std::string, int> suffixes_;
  absl::flat_hash_map<SourceId, PyTypeObject*> types_;
  absl::flat_hash_map<SourceId, std::string> variables_;
  absl::flat_hash_map<PyObject*, std::string> global_names_;
  Strings outputs_;
  Strings computed_;
  std::string text_;
  bool failed_ = false;  // An exception is set.
};

}  // namespace

Ref WriteForward(const WholeFrame& whole, PyObject* helpers, PyObject* globals) {
  return ForwardWriter(whole, helpers, globals).Write();
}

}  // namespace dynamo::runtime
