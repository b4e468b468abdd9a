#include "tracer/model/torch_function.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/torch.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/values.h"
#include "tracer/recording/recordable.h"

namespace dynamo::tracer {
namespace {

// The methods by whose names Tensor's operators reach an override.
constexpr std::pair<std::string_view, std::string_view> kOperators[] = {
    {"__add__", "add"},     {"__radd__", "add"},      {"__sub__", "sub"},       {"__mul__", "mul"}, {"__rmul__", "mul"},
    {"__truediv__", "div"}, {"__mod__", "remainder"}, {"__matmul__", "matmul"}, {"__lt__", "lt"},   {"__le__", "le"},
    {"__gt__", "gt"},       {"__ge__", "ge"},         {"__eq__", "eq"},         {"__ne__", "ne"}};

Failure Overridden(Tracer& t, Value value) {
  return t.Break(Reason::kUnsupportedTensor, Describe(t, value) + " overrides `__torch_function__`");
}

Maybe<bool> Overrides(Tracer& t, Value value) {
  static PyObject* const disabled = bridge::TorchAttr("_C._disabled_torch_function_impl");
  PyTypeObject* type = TypeOf(t, value);
  if (type == bridge::TensorType() || type == bridge::ParameterType() || IsImmutable(type)) return false;
  const Ref method = CD_TRY(Lookup(t, type, CD_NAME("__torch_function__")));
  if (!method || RealConstant(CD_TRY(Force(t, method))) == disabled) return false;
  // PyTorch warns of a plain method.
  if (PyType_IsSubtype(type, bridge::TensorType()) != 0 || TypeOf(t, method) == &PyFunction_Type) {
    return Overridden(t, value);
  }
  return true;
}

// Keeps one value of each class, those of subclasses before those of their bases.
Done AddIfOverrides(Tracer& t, Value value, std::vector<Ref>& found) {
  if (AsObject(value) == nullptr || !CD_TRY(Overrides(t, value))) return kDone;
  PyTypeObject* type = TypeOf(t, value);
  if (std::ranges::any_of(found, [&](const Ref& other) { return TypeOf(t, other) == type; })) return kDone;
  found.insert(std::ranges::find_if(found, [&](const Ref& other) { return IsSubtype(t, type, TypeOf(t, other)); }),
               Own(value));
  return kDone;
}

Done AddOverriding(Tracer& t, Value argument, std::vector<Ref>& found) {
  const PyTypeObject* type = TypeOf(t, argument);
  if (type != &PyList_Type && type != &PyTuple_Type) return AddIfOverrides(t, argument, found);
  const Ref items = CD_TRY(Unwrap(t, argument));
  for (PyObject* item : ItemsOf(items)) CD_TRY(AddIfOverrides(t, item, found));
  return kDone;
}

// The function that an override is told was called, or null if that is not known.
PyObject* ReportedFunction(PyObject* function, std::string_view name) {
  if (name.empty() || KindOfCall(function) != CallKind::kOrdinary) return nullptr;
  if (!name.starts_with("__")) return function;
  const auto* found = std::ranges::find(kOperators, name, [](const auto& row) { return row.first; });
  return found != std::end(kOperators) ? bridge::TorchAttr(absl::StrCat("_C.TensorBase.", found->second)) : nullptr;
}

}  // namespace

Maybe<bool> AnyOverrides(Tracer& t, std::span<const Ref> values) {
  for (const Ref& value : values) {
    if (CD_TRY(Overrides(t, value))) return true;
  }
  return false;
}

Maybe<Ref> CallOverride(Tracer& t, PyObject* function, std::string_view name, const Args& args) {
  std::vector<Ref> overriding;
  for (const Ref& argument : args.positional) CD_TRY(AddOverriding(t, argument, overriding));
  for (const Args::Keyword& keyword : args.keywords) CD_TRY(AddOverriding(t, keyword.value, overriding));
  if (overriding.empty()) return Ref();
  PyObject* reported = ReportedFunction(function, name);
  if (reported == nullptr) return Overridden(t, overriding.front());

  std::vector<Ref> types;
  types.reserve(overriding.size());
  for (const Ref& value : overriding) types.push_back(Constant(t, TypeOf(t, value)));
  Args call = {Constant(t, reported), CD_TRY(bridge::NewTuple(types)), CD_TRY(bridge::NewTuple(args.positional))};
  if (!args.keywords.empty()) call.positional.push_back(CD_TRY(KeywordDict(args)));
  for (const Ref& value : overriding) {
    Ref result = Call(t, CD_TRY(GetAttr(t, value, CD_NAME("__torch_function__"))), call);
    // An operator turns a TypeError into NotImplemented.
    if (!result) return reported != function ? t.Break(Reason::kRaises, "an exception") : Failure{};
    if (TypeOf(t, result) != Py_TYPE(Py_NotImplemented)) return result;
  }
  return BadCall(t);
}

}  // namespace dynamo::tracer
