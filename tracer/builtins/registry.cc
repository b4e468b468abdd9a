#include "tracer/builtins/registry.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/library_types.h"
#include "tracer/model/numbers.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

Registry& TheRegistry() {
  static auto* const registry = new Registry;
  return *registry;
}

// The object that a call of `name` reaches the tracer as.
Ref Locate(const char* module, std::string_view name) {
  const size_t dot = name.rfind('.');
  const Ref owner = CD_TRY(bridge::Import(module, name.substr(0, dot == std::string_view::npos ? 0 : dot)));
  const std::string last(name.substr(dot + 1));
  if (PyType_Check(owner.get()))
    return Ref::Borrow(bridge::LookupInType(bridge::AsType(owner.get()), bridge::Intern(last.c_str())));
  return bridge::GetAttr(owner.get(), last.c_str());
}

std::string CallPattern(PyObject* callee, size_t argument_count) {
  const std::string name = bridge::Str(bridge::GetAttr(callee, "__name__").get());
  bridge::DropException();
  return absl::StrCat(name, "(", absl::StrJoin(std::vector<std::string>(argument_count, "{}"), ", "), ")");
}

}  // namespace

void Registry::Add(const char* module, std::string_view names, Model model) {
  for (const std::string_view name : absl::StrSplit(names, ' ', absl::SkipEmpty())) {
    Ref found = Locate(module, name);
    if (found && PyFunction_Check(found.get())) found = Own(PyFunction_GetCode(found.get()));
    if (found) Add(found.get(), model);
    bridge::DropException();
  }
}

void Registry::AddUnimported(std::string_view file, std::string_view qualified_name, Model model) {
  unimported_[qualified_name].emplace_back(file, model);
}

void LoadModels() {
  for (const auto add :
       {AddCoreModels, AddObjectModels, AddContainerModels, AddCallableModels, AddLibraryModels,
        AddClassStatementModels, AddDynamicCodeModels, AddPicklingModels, AddRandomModels, AddWeakReferenceModels,
        AddDiagnosticModels, AddContextVariableModels, AddDirectiveModels, AddTorchModels}) {
    add(TheRegistry());
  }
}

Model FindModel(PyObject* real) {
  const Registry& registry = TheRegistry();
  if (const auto found = registry.models_.find(real); found != registry.models_.end()) return found->second;
  if (!PyCode_Check(real)) return nullptr;
  const auto& code = *reinterpret_cast<PyCodeObject*>(real);
  const auto found = registry.unimported_.find(bridge::Str(code.co_qualname));
  if (found == registry.unimported_.end()) return nullptr;
  for (const auto& [file, model] : found->second) {
    if (absl::EndsWith(bridge::Str(code.co_filename), file)) return model;
  }
  return nullptr;
}

Ref Inspecting(Tracer& t, PyObject* callee, Args& args) {
  CD_TRY(ConvertArguments(t, args, UnwrapExact));
  CD_TRY(ConvertKeywords(t, args, Force));
  return CallNatively(t, callee, args);
}

Ref Storing(Tracer& t, PyObject* callee, Args& args) { return CallNatively(t, callee, args); }

Ref Concretely(Tracer& t, PyObject* callee, Args& args) {
  CD_TRY(ConvertArguments(t, args, Concrete));
  CD_TRY(ConvertKeywords(t, args, Concrete));
  return CallNatively(t, callee, args);
}

Ref Numerically(Tracer& t, PyObject* callee, Args& args) {
  if (Ref computed = AreVaryingNumbers(t, args) ? Computed(t, callee, args, CallPattern(callee, args.size())) : Ref()) {
    return computed;
  }
  return Inspecting(t, callee, args);
}

Ref Pinned(Tracer& t, Value value) {
  const Ref forced = CD_TRY(Force(t, value));
  if (PyTuple_CheckExact(forced.get())) {
    const Nesting nesting = CD_TRY(Nesting::Enter(t));
    std::vector<Ref> items;
    for (PyObject* item : ItemsOf(forced)) items.push_back(CD_TRY(Pinned(t, item)));
    return bridge::NewTuple(items);
  }
  const Object* object = AsObject(forced, Object::Kind::kInstance);
  if (object != nullptr && object->type() == &_PyWeakref_RefType && !object->existed()) {
    return Ref::Steal(PyWeakref_NewRef(CD_TRY(Concrete(t, object->parts[0])).get(), nullptr));
  }
  if (object != nullptr && PayloadType(object->type()) != object->type()) {
    if (!object->existed()) return t.Break(Reason::kOpaqueArgument, Describe(t, forced));
    t.guards.ExpectIs(object->source, object->real.get());
    return object->real;
  }
  return Concrete(t, forced);
}

Ref BindConcretely(Tracer& t, PyObject* function, Args args) {
  CD_TRY(ConvertArguments(t, args, Pinned));
  CD_TRY(ConvertKeywords(t, args, Pinned));
  args.Prepend(function);
  const Ref keywords = CD_TRY(KeywordDict(args));
  const Ref positional = CD_TRY(bridge::NewTuple(args.positional));
  return Ref::Steal(PyObject_Call(bridge::AsObject(Types().partial), positional.get(), keywords.get()));
}

Ref Polled(Tracer& t, PyObject* callee, Args& args) {
  const bool has_keywords = !args.keywords.empty();
  const Ref function = has_keywords ? CD_TRY(BindConcretely(t, callee, std::exchange(args, {}))) : Own(callee);
  CD_TRY(ConvertArguments(t, args, Pinned));
  std::vector<guards::SourceId> sources;
  sources.reserve(args.size());
  for (const Ref& argument : args.positional) sources.push_back(t.guards.Constant(argument.get()));
  const Ref result =
      Ref::Steal(PyObject_Call(function.get(), CD_TRY(bridge::NewTuple(args.positional)).get(), nullptr));
  if (!result) {
    return PyErr_ExceptionMatches(PyExc_Exception) != 0 ? t.Break(Reason::kRaises, bridge::TakeExceptionText())
                                                        : t.Interrupt();
  }
  const guards::SourceId source = t.guards.Call(function.get(), std::move(sources), CallPattern(callee, args.size()));
  t.guards.ExpectPresent(source, true);
  return Lazy(t, result.get(), source);
}

}  // namespace dynamo::tracer
