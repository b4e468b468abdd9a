#include "tracer/model/calls.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "tracer/builtins/registry.h"
#include "tracer/model/attributes.h"
#include "tracer/model/builtin_methods.h"
#include "tracer/model/containers.h"
#include "tracer/model/directed_calls.h"
#include "tracer/model/functions.h"
#include "tracer/model/instances.h"
#include "tracer/model/numpy_scalars.h"
#include "tracer/model/tensors.h"
#include "tracer/model/values.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

using Kind = Object::Kind;

bool IsMethodDescriptor(const PyTypeObject* type) {
  return type == &PyMethodDescr_Type || type == &PyWrapperDescr_Type;
}

// Whether the pending exception is C code complaining about an Object, in words that eager would not use.
bool BlamesObjectType() {
  Ref exception = bridge::TakeException();
  const Ref arguments = exception ? Ref::Steal(PyException_GetArgs(exception.get())) : Ref();
  const bool blames =
      arguments && std::ranges::any_of(ItemsOf(arguments), [](PyObject* argument) {
        return PyUnicode_Check(argument) && absl::StrContains(bridge::Str(argument), ObjectType().tp_name);
      });
  PyErr_SetRaisedException(exception.release());
  return blames;
}

Ref CallCFunction(Tracer& t, PyObject* function, Args args) {
  PyObject* owner = PyCFunction_GET_SELF(function);
  const bool allocates = owner != nullptr && PyType_Check(owner) &&
                         bridge::LookupInType(bridge::AsType(owner), CD_NAME("__new__")) == function;
  return allocates ? Allocate(t, bridge::AsType(owner), std::move(args)) : Unmodelled(t, function);
}

Ref CallObject(Tracer& t, Object& object, Args args) {
  if (object.type() == &PyFunction_Type) return CallFunction(t, object, std::move(args));
  if (object.type() == t.wrapper_type)
    return Call(t, CD_TRY(GetAttr(t, object.self(), CD_NAME("__wrapped__"))), std::move(args));
  if (object.real && IsPureNumpyFunction(object)) return FoldNumpyCall(t, object, std::move(args));
  if (PyObject* real = RealConstant(object.self())) {
    if (const Model model = FindModel(real)) return model(t, real, args);
    if (IsRecordable(real)) return CallTorch(t, real, std::move(args));
    if (PyCFunction_Check(real)) return CallCFunction(t, real, std::move(args));
    if (IsMethodDescriptor(object.type()) || object.type() == &PyClassMethodDescr_Type) {
      return CallBuiltinMethod(t, real, std::move(args));
    }
  }
  if (Ref result = CD_TRY(CallSpecial(t, object.self(), CD_NAME("__call__"), std::move(args)))) return result;
  return Raise(PyExc_TypeError, "'%s' object is not callable", object.type()->tp_name);
}

// The model of a Python function outranks what PyTorch has marked that function with, for the sake of its own tracer.
Directive DirectiveFor(const Object& callable) {
  if (!callable.existed() || !callable.real) return {};
  PyObject* real = callable.real.get();
  Directive directive = FindDirective(real);
  const bool is_modelled = directive.kind != Directive::Kind::kNone && PyFunction_Check(real) &&
                           FindModel(PyFunction_GET_CODE(real)) != nullptr;
  return is_modelled ? Directive() : directive;
}

}  // namespace

Ref Call(Tracer& t, Value callable, Args args) {
  const Nesting nesting = CD_TRY(Nesting::Enter(t));
  const Ref forced = CD_TRY(Force(t, callable));
  Object* object = AsObject(forced);
  if (object == nullptr) {  // Such as an `itemgetter`.
    CD_TRY(ConvertArguments(t, args, Force));
    return CallNatively(t, forced.get(), args);
  }
  if (object->kind == Kind::kBound) {
    args.Prepend(object->parts[1]);
    return Call(t, object->parts[0], std::move(args));
  }
  const auto as_usual = [&t, object](Args given) { return CallObject(t, *object, std::move(given)); };
  const Directive directive = DirectiveFor(*object);
  if (directive.kind == Directive::Kind::kNone) return as_usual(std::move(args));
  return CallAsDirected(t, *object, directive, std::move(args), as_usual);
}

Ref CallMethod(Tracer& t, Value attribute, Value self, Args args) {
  const PyTypeObject* type = TypeOf(t, attribute);
  if (type != &PyFunction_Type && !IsMethodDescriptor(type)) {
    return Call(t, CD_TRY(Bind(t, attribute, self, TypeOf(t, self))), std::move(args));
  }
  args.Prepend(self);
  return Call(t, attribute, std::move(args));
}

Maybe<Ref> CallSpecial(Tracer& t, Value self, PyObject* name, Args args) {
  const Ref method = CD_TRY(Lookup(t, TypeOf(t, self), name));
  return method ? CD_TRY(CallMethod(t, method, self, std::move(args))) : Ref();
}

Ref Native(Tracer& t, PyObject* result) {
  Ref owned = Ref::Steal(result);
  if (t.stopped()) return Tracer::Unwind();
  if (!owned) return BlamesObjectType() ? t.Break(Reason::kOpaqueArgument, "a stand-in") : Failure{};
  return AsObject(owned) != nullptr ? owned : Force(t, owned);
}

Ref CallNatively(Tracer& t, PyObject* function, const Args& args) {
  std::vector<PyObject*> values;
  std::vector<PyObject*> names;
  values.reserve(args.size() + args.keywords.size());
  for (const Ref& value : args.positional) values.push_back(value.get());
  for (const auto& [name, value] : args.keywords) {
    names.push_back(name.get());
    values.push_back(value.get());
  }
  const Ref keywords = names.empty() ? Ref() : CD_TRY(bridge::NewTuple(names));
  return Native(t, PyObject_Vectorcall(function, values.data(), args.size(), keywords.get()));
}

Done ConvertArguments(Tracer& t, Args& args, Ref (*convert)(Tracer&, Value), size_t first) {
  for (size_t i = first; i < args.size(); ++i) args.positional[i] = CD_TRY(convert(t, args[i]));
  return kDone;
}

Done ConvertKeywords(Tracer& t, Args& args, Ref (*convert)(Tracer&, Value)) {
  for (Args::Keyword& keyword : args.keywords) keyword.value = CD_TRY(convert(t, keyword.value));
  return kDone;
}

Done AddKeywords(Tracer& t, Value mapping, Args& args) {
  const Ref dict = CD_TRY(Unwrap(t, mapping));
  const Ref contents = CD_TRY(ContentsOf(dict.get()));
  const size_t earlier = args.keywords.size();
  for (size_t i = 0; i < ItemsOf(contents).size(); i += 2) {
    Ref name = CD_TRY(Force(t, ItemsOf(contents)[i]));
    if (!PyUnicode_Check(name.get())) return BadCall(t);
    const std::span known = std::span(args.keywords).first(earlier);
    const auto same = std::ranges::find_if(
        known, [&](const auto& keyword) { return PyUnicode_Compare(keyword.name.get(), name.get()) == 0; });
    Ref value = Own(ItemsOf(contents)[i + 1]);
    if (same != known.end()) {
      same->value = std::move(value);
    } else {
      args.keywords.push_back({std::move(name), std::move(value)});
    }
  }
  return kDone;
}

Ref KeywordDict(const Args& args) {
  Ref dict = CD_TRY(Ref::Steal(PyDict_New()));
  for (const auto& [name, value] : args.keywords) CD_TRY(Check(PyDict_SetItem(dict.get(), name.get(), value.get())));
  return dict;
}

Failure Unmodelled(Tracer& t, PyObject* function) {
  bridge::DropException();
  const Ref name = bridge::GetAttr(function, "__qualname__");
  bridge::DropException();
  return t.Break(Reason::kUnknownFunction, name ? bridge::Str(name.get()) : Py_TYPE(function)->tp_name);
}

}  // namespace dynamo::tracer
