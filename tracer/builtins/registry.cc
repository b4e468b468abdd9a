#include "tracer/builtins/registry.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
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
  PyErr_Clear();
  return absl::StrCat(name, "(", absl::StrJoin(std::vector<std::string>(argument_count, "{}"), ", "), ")");
}

}  // namespace

void Registry::Add(const char* module, std::string_view names, Model model) {
  for (const std::string_view name : absl::StrSplit(names, ' ', absl::SkipEmpty())) {
    Ref found = Locate(module, name);
    if (found && PyFunction_Check(found.get())) found = Own(PyFunction_GetCode(found.get()));
    if (found) Add(found.get(), model);
    PyErr_Clear();
  }
}

void LoadModels() {
  for (const auto add :
       {AddCoreModels, AddObjectModels, AddContainerModels, AddCallableModels, AddLibraryModels, AddTorchModels}) {
    add(TheRegistry());
  }
}

Model FindModel(PyObject* real) {
  const auto& models = TheRegistry().models_;
  const auto found = models.find(real);
  return found == models.end() ? nullptr : found->second;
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

Ref Polled(Tracer& t, PyObject* callee, Args& args) {
  CD_TRY(ConvertArguments(t, args, Concrete));
  CD_TRY(ConvertKeywords(t, args, Concrete));
  std::vector<guards::SourceId> sources;
  for (const Ref& argument : args.positional) {
    if (!IsPlainKey(argument.get())) return t.Break(Reason::kOpaqueArgument, "a container");
    sources.push_back(t.guards.Constant(argument.get()));
  }
  Ref function = Own(callee);
  if (!args.keywords.empty()) {
    const Ref keywords = CD_TRY(KeywordDict(args));
    const Ref partial = CD_TRY(bridge::Import("functools", "partial"));
    function = CD_TRY(Ref::Steal(PyObject_VectorcallDict(partial.get(), &callee, 1, keywords.get())));
  }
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
