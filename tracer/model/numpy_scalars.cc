#include "tracer/model/numpy_scalars.h"

#include <algorithm>
#include <string_view>

#include "bridge/torch/torch.h"
#include "tracer/model/calls.h"
#include "tracer/model/numbers.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

constexpr std::string_view kReductions[] = {"all",  "amax", "amin", "any",   "clip", "max",
                                            "mean", "min",  "prod", "round", "sum"};

bool IsNumberType(PyTypeObject* type) {
  const std::string_view name = type->tp_name;
  return IsImmutable(type) && (name.starts_with("numpy.int") || name.starts_with("numpy.uint") ||
                               name.starts_with("numpy.float") || name == "numpy.bool" || name == "numpy.generic");
}

bool IsReduction(PyObject* dispatcher) {
  const Ref name = bridge::GetAttr(dispatcher, "__name__");
  const Ref module = bridge::GetAttr(dispatcher, "__module__");
  bridge::DropException();
  return name && module && bridge::Str(module.get()) == "numpy" &&
         std::ranges::count(kReductions, bridge::Str(name.get())) > 0;
}

// Real data, where one of NumPy's numbers counts as that. Guards its value.
Ref Operand(Tracer& t, Value value) {
  const Ref forced = CD_TRY(Force(t, value));
  const Object* object = AsObject(forced, Object::Kind::kInstance);
  if (object == nullptr || !object->existed() || !IsNumberType(object->type())) return Concrete(t, forced);
  PyObject* item = bridge::LookupInType(object->type(), CD_NAME("item"));
  CD_TRY(Force(t, CD_TRY(Computed(t, item, {forced}, "{}.item()"))));
  return object->real;
}

// Fails where NumPy would warn, since eager does so on every call.
Ref CallStrictly(PyObject* function, PyObject* arguments, PyObject* keywords) {
  const Ref strict = CD_TRY(Ref::Steal(Py_BuildValue("{ss}", "all", "raise")));
  const Ref errstate = CD_TRY(bridge::Import("numpy", "errstate"));
  const Ref decorator = Ref::Steal(PyObject_VectorcallDict(errstate.get(), nullptr, 0, strict.get()));
  return Ref::Steal(PyObject_Call(CD_TRY(bridge::Call(decorator.get(), {function})).get(), arguments, keywords));
}

}  // namespace

bool IsPureNumpyFunction(const Object& callable) {
  PyObject* real = callable.real.get();
  if (PyType_Check(real)) return IsNumberType(bridge::AsType(real));
  if (callable.type() == &PyWrapperDescr_Type || callable.type() == &PyMethodDescr_Type) {
    const std::string_view name = PyUnicode_AsUTF8(PyDescr_NAME(real));
    return IsNumberType(PyDescr_TYPE(real)) &&
           (name == "item" || (name.starts_with("__") && !name.ends_with("attr__")));
  }
  const std::string_view type = callable.type()->tp_name;
  if (type == "numpy._ArrayFunctionDispatcher") return IsReduction(real);
  if (type != "numpy.ufunc") return false;
  // One that `frompyfunc` made runs the user's code.
  const Ref name = bridge::GetAttr(real, "__name__");
  const bool is_own = name && bridge::Import("numpy", bridge::Str(name.get())).get() == real;
  bridge::DropException();
  return is_own;
}

Ref FoldNumpyCall(Tracer& t, const Object& callable, Args args) {
  PyObject* function = callable.real.get();
  if (!t.settings.trace_numpy) return t.Break(Reason::kUnsupportedConstruct, "NumPy while `trace_numpy` is off");
  // An operator gives way to a tensor, whose `__array_priority__` is higher.
  if (callable.type() == &PyWrapperDescr_Type && args.Are(2) && IsA(t, args[1], bridge::TensorType()))
    return Own(Py_NotImplemented);
  if (callable.kind != Object::Kind::kConstant) t.guards.ExpectIs(callable.source, function);
  CD_TRY(ConvertArguments(t, args, Operand));
  CD_TRY(ConvertKeywords(t, args, Operand));
  const Ref result =
      CallStrictly(function, CD_TRY(bridge::NewTuple(args.positional)).get(), CD_TRY(KeywordDict(args)).get());
  const bool is_number = result && (IsPlainValue(result.get()) || IsNumberType(Py_TYPE(result.get())));
  return is_number ? Known(t, result.get()) : Unmodelled(t, function);
}

}  // namespace dynamo::tracer
