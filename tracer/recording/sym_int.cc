#include "tracer/recording/sym_int.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "bridge/torch/python_api.h"
#include "graph/size_context.h"

namespace dynamo::tracer {
namespace {

using bridge::Ref;
using graph::Condition;
using graph::Size;
using graph::SizeContext;

// A formula over conditions, which is decided only as far as it is asked about.
struct Truth {
  enum class Kind : uint8_t { kCondition, kAll, kAny };

  static Truth Of(bool value) { return {graph::Equal(value ? 0 : 1, 0)}; }

  Truth operator!() const {
    if (kind == Kind::kCondition) return {!condition};
    Truth opposite{.kind = kind == Kind::kAll ? Kind::kAny : Kind::kAll};
    for (const Truth& part : parts) opposite.parts.push_back(!part);
    return opposite;
  }
  bool IsProven() const {
    if (kind == Kind::kCondition) return graph::Provably(condition);
    return kind == Kind::kAll ? std::ranges::all_of(parts, &Truth::IsProven)
                              : std::ranges::any_of(parts, &Truth::IsProven);
  }
  bool HoldsForHints() const {
    if (kind == Kind::kCondition) return condition.HoldsFor(SizeContext::Current()->hints());
    return kind == Kind::kAll ? std::ranges::all_of(parts, &Truth::HoldsForHints)
                              : std::ranges::any_of(parts, &Truth::HoldsForHints);
  }
  // Relies on as few conditions as it can.
  bool Decide() const {
    if (kind == Kind::kCondition) return graph::Holds(condition);
    if (kind == Kind::kAll) return !(!*this).Decide();
    if (IsProven()) return true;
    const auto witness = std::ranges::find_if(parts, &Truth::HoldsForHints);
    return witness != parts.end() ? witness->Decide() : std::ranges::any_of(parts, &Truth::Decide);
  }

  Condition condition;
  Kind kind = Kind::kCondition;
  std::vector<Truth> parts = {};
};

// Floats are not symbolic: a size that becomes one is pinned.
using Number = std::variant<Size, Truth, double>;

struct Node {
  PyObject header;
  Number number;
};

PyTypeObject* NodeType();

const Number& NumberOf(PyObject* node) {
  if (!Py_IS_TYPE(node, NodeType())) throw std::bad_variant_access();
  return reinterpret_cast<Node*>(node)->number;
}
Size IntOf(PyObject* node) { return std::get<Size>(NumberOf(node)); }
const Truth& TruthOf(PyObject* node) { return std::get<Truth>(NumberOf(node)); }
double FloatOf(PyObject* node) {
  const auto* real = std::get_if<double>(&NumberOf(node));
  return real != nullptr ? *real : static_cast<double>(IntOf(node).constant());
}
bool IsFloat(PyObject* node) { return std::holds_alternative<double>(NumberOf(node)); }

Size Simplified(Size size) { return SizeContext::Current() != nullptr ? SizeContext::Current()->Simplify(size) : size; }

PyObject* NewNode(Number number) {
  Node* node = PyObject_New(Node, NodeType());
  if (node != nullptr) std::construct_at(&node->number, std::move(number));
  return reinterpret_cast<PyObject*>(node);
}

void DestroyNode(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  std::destroy_at(&reinterpret_cast<Node*>(self)->number);
  type->tp_free(self);
  Py_DECREF(type);
}

using Body = PyObject* (*)(PyObject * self, PyObject* other);

// PyTorch passes a file and a line to some methods, which mean nothing here.
template <Body kBody>
PyObject* Method(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  try {
    if (SizeContext::Current() == nullptr) throw graph::NotConstant();
    return kBody(self, count > 0 ? arguments[0] : Py_None);
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "a symbolic size cannot be used so: %s", error.what());
  }
}

template <Body kBody>
PyMethodDef Define(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(Method<kBody>)), METH_FASTCALL, nullptr};
}

template <typename Kind>
PyObject* Is(PyObject* self, PyObject* /*unused*/) {
  return PyBool_FromLong(std::holds_alternative<Kind>(NumberOf(self)));
}

template <bool kAnswer>
PyObject* Always(PyObject* /*self*/, PyObject* /*unused*/) {
  return PyBool_FromLong(static_cast<long>(kAnswer));
}

template <typename Operation>
PyObject* Arithmetic(PyObject* a, PyObject* b) {
  if (IsFloat(a) || IsFloat(b)) return NewNode(Operation()(FloatOf(a), FloatOf(b)));
  return NewNode(Operation()(IntOf(a), IntOf(b)));
}

template <Size (*kOperation)(Size, Size)>
PyObject* OnInts(PyObject* a, PyObject* b) {
  return NewNode(kOperation(IntOf(a), IntOf(b)));
}

template <Size (*kOperation)(Size, Size)>
PyObject* Division(PyObject* a, PyObject* b) {
  if (IntOf(b) == 0) return PyErr_Format(PyExc_ZeroDivisionError, "division by zero");
  return OnInts<kOperation>(a, b);
}

PyObject* TrueDivision(PyObject* a, PyObject* b) { return NewNode(FloatOf(a) / FloatOf(b)); }
PyObject* Power(PyObject* a, PyObject* b) { return NewNode(std::pow(FloatOf(a), FloatOf(b))); }

template <typename Order, Condition (*kCondition)(Size, Size), bool kMirrored = false>
PyObject* Comparison(PyObject* a, PyObject* b) {
  if (IsFloat(a) || IsFloat(b)) return NewNode(Truth::Of(Order()(FloatOf(a), FloatOf(b))));
  return NewNode(Truth{kMirrored ? kCondition(IntOf(b), IntOf(a)) : kCondition(IntOf(a), IntOf(b))});
}

template <Truth::Kind kKind>
PyObject* Connective(PyObject* a, PyObject* b) {
  const Truth& left = TruthOf(a);
  // Folding keeps chains over many dimensions shallow.
  if (left.IsProven() || (!left).IsProven()) return Py_NewRef(left.IsProven() == (kKind == Truth::Kind::kAll) ? b : a);
  return NewNode(Truth{.kind = kKind, .parts = {left, TruthOf(b)}});
}

PyObject* DecideTruth(PyObject* self, PyObject* /*unused*/) {
  return PyBool_FromLong(static_cast<long>(TruthOf(self).Decide()));
}
PyObject* PinInt(PyObject* self, PyObject* /*unused*/) { return PyLong_FromLongLong(IntOf(self).constant()); }
PyObject* PinFloat(PyObject* self, PyObject* /*unused*/) { return PyFloat_FromDouble(FloatOf(self)); }

PyObject* Text(PyObject* self, PyObject* /*unused*/) {
  const Size* size = std::get_if<Size>(&NumberOf(self));
  return bridge::NewString(size != nullptr ? size->ToString() : "a symbolic value").release();
}

PyObject* MaybeAsInt(PyObject* self, PyObject* /*unused*/) {
  const Size size = Simplified(IntOf(self));
  return size.is_constant() ? PyLong_FromLongLong(size.constant()) : Py_NewRef(Py_None);
}

PyObject* WrapInt(PyObject* /*self*/, PyObject* number) {
  const int64_t value = PyLong_AsLongLong(number);
  return PyErr_Occurred() != nullptr ? nullptr : NewNode(Size(value));
}

PyObject* WrapFloat(PyObject* /*self*/, PyObject* number) {
  const double value = PyFloat_AsDouble(number);
  return PyErr_Occurred() != nullptr ? nullptr : NewNode(value);
}

PyObject* WrapBool(PyObject* /*self*/, PyObject* truth) { return NewNode(Truth::Of(truth == Py_True)); }
PyObject* Same(PyObject* self, PyObject* /*unused*/) { return Py_NewRef(self); }
PyObject* Negate(PyObject* self, PyObject* /*unused*/) {
  return IsFloat(self) ? NewNode(-FloatOf(self)) : NewNode(-IntOf(self));
}
PyObject* Not(PyObject* self, PyObject* /*unused*/) { return NewNode(!TruthOf(self)); }
PyObject* ToFloat(PyObject* self, PyObject* /*unused*/) { return NewNode(FloatOf(self)); }
PyObject* IsProven(PyObject* self, PyObject* /*unused*/) {
  return PyBool_FromLong(static_cast<long>(TruthOf(self).IsProven()));
}

PyTypeObject* NodeType() {
  static PyMethodDef methods[] = {
      Define<Is<Size>>("is_int"),
      Define<Is<Truth>>("is_bool"),
      Define<Is<double>>("is_float"),
      Define<Always<false>>("is_constant"),
      Define<Always<false>>("is_nested_int"),
      Define<Always<true>>("is_symbolic"),
      Define<Always<true>>("has_hint"),
      Define<MaybeAsInt>("maybe_as_int"),
      Define<WrapInt>("wrap_int"),
      Define<WrapFloat>("wrap_float"),
      Define<WrapBool>("wrap_bool"),
      Define<Same>("clone"),
      Define<Text>("str"),
      Define<Text>("_graph_repr"),
      Define<Arithmetic<std::plus<>>>("add"),
      Define<Arithmetic<std::minus<>>>("sub"),
      Define<Arithmetic<std::multiplies<>>>("mul"),
      Define<Negate>("neg"),
      Define<Division<graph::Mod>>("mod"),
      Define<Division<graph::FloorDiv>>("floordiv"),
      Define<Division<graph::FloorDiv>>("int_floordiv"),
      Define<TrueDivision>("truediv"),
      Define<TrueDivision>("int_truediv"),
      Define<TrueDivision>("float_truediv"),
      Define<Power>("pow"),
      Define<Power>("float_pow"),
      Define<OnInts<graph::Min>>("sym_min"),
      Define<OnInts<graph::Max>>("sym_max"),
      Define<Comparison<std::equal_to<>, graph::Equal>>("eq"),
      Define<Comparison<std::not_equal_to<>, graph::NotEqual>>("ne"),
      Define<Comparison<std::less<>, graph::Less>>("lt"),
      Define<Comparison<std::less_equal<>, graph::LessEqual>>("le"),
      Define<Comparison<std::greater<>, graph::Less, true>>("gt"),
      Define<Comparison<std::greater_equal<>, graph::LessEqual, true>>("ge"),
      Define<Connective<Truth::Kind::kAll>>("sym_and"),
      Define<Connective<Truth::Kind::kAny>>("sym_or"),
      Define<Not>("sym_not"),
      Define<ToFloat>("sym_float"),
      Define<DecideTruth>("bool_"),
      Define<DecideTruth>("guard_bool"),
      Define<DecideTruth>("guard_size_oblivious"),
      Define<DecideTruth>("guard_or_false"),
      Define<DecideTruth>("guard_or_true"),
      Define<DecideTruth>("expect_true"),
      Define<IsProven>("statically_known_true"),
      Define<PinInt>("int_"),
      Define<PinInt>("guard_int"),
      Define<PinFloat>("guard_float"),
      {},
  };
  static PyType_Slot slots[] = {
      {Py_tp_methods, methods}, {Py_tp_dealloc, reinterpret_cast<void*>(DestroyNode)}, {0, nullptr}};
  static PyType_Spec spec = {"cdynamo.SymNode", sizeof(Node), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                             slots};
  static PyObject* const type = PyType_FromSpec(&spec);
  return bridge::AsType(type);
}

PyObject* SymIntType() {
  static PyObject* const type = bridge::TorchAttr("SymInt");
  return type;
}

// Null unless `value` wraps one of ours.
Ref NodeIn(PyObject* value) {
  const bridge::ExceptionStash stash;
  Ref node = bridge::GetAttr(value, "node");
  return node && Py_IS_TYPE(node.get(), NodeType()) ? node : Ref();
}

}  // namespace

Ref NewSymInt(Size size) {
  size = Simplified(size);
  if (size.is_constant()) return bridge::NewInt(size.constant());
  return bridge::Call(SymIntType(), {Ref::Steal(NewNode(size)).get()});
}

Ref NewSymIntTuple(graph::SizeSpan sizes) {
  absl::InlinedVector<Ref, 6> items;
  for (const Size size : sizes) items.push_back(NewSymInt(size));
  return bridge::NewTuple(std::span<const Ref>(items.data(), items.size()));
}

std::optional<Size> SizeInSymInt(PyObject* value) {
  const Ref node = bridge::AsObject(Py_TYPE(value)) == SymIntType() ? NodeIn(value) : Ref();
  const Size* size = node ? std::get_if<Size>(&NumberOf(node.get())) : nullptr;
  return size != nullptr ? std::optional(Simplified(*size)) : std::nullopt;
}

Ref DecidedValue(PyObject* value) {
  static PyObject* const truth_type = bridge::TorchAttr("SymBool");
  static PyObject* const float_type = bridge::TorchAttr("SymFloat");
  PyObject* type = bridge::AsObject(Py_TYPE(value));
  const Ref node = type == truth_type || type == float_type ? NodeIn(value) : Ref();
  const bridge::ExceptionStash stash;
  return node ? bridge::CallMethod(node.get(), type == truth_type ? "bool_" : "guard_float") : Ref();
}

}  // namespace dynamo::tracer
