#include "tracer/model/operators.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/fields.h"
#include "tracer/model/iteration.h"
#include "tracer/model/library_types.h"
#include "tracer/model/numbers.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

using bytecode::BinaryOperator;

struct OperatorRow {
  const char* symbol;
  PyObject* method;
  PyObject* reflected;
  PyObject* in_place;
  PyObject* function;  // Of the `operator` module.
  PyObject* in_place_function;
};

OperatorRow MakeRow(const char* symbol, std::string_view name) {
  const auto dunder = [name](const char* prefix) { return absl::StrCat("__", prefix, name, "__"); };
  return {symbol,
          bridge::Intern(dunder("").c_str()),
          bridge::Intern(dunder("r").c_str()),
          bridge::Intern(dunder("i").c_str()),
          bridge::Import("operator", dunder("")).release(),
          bridge::Import("operator", dunder("i")).release()};
}

const OperatorRow& RowOf(BinaryOperator op) {
  static const std::array rows = {MakeRow("+", "add"),     MakeRow("&", "and"),    MakeRow("//", "floordiv"),
                                  MakeRow("<<", "lshift"), MakeRow("@", "matmul"), MakeRow("*", "mul"),
                                  MakeRow("%", "mod"),     MakeRow("|", "or"),     MakeRow("**", "pow"),
                                  MakeRow(">>", "rshift"), MakeRow("-", "sub"),    MakeRow("/", "truediv"),
                                  MakeRow("^", "xor")};
  return rows[static_cast<size_t>(op)];
}

struct ComparisonRow {
  const char* symbol;
  PyObject* method;
  PyObject* function;
  int mirror;
};

const ComparisonRow& ComparisonOf(int op) {
  const auto row = [](const char* symbol, const char* name, int mirror) {
    return ComparisonRow{symbol, bridge::Intern(name), bridge::Import("operator", name).release(), mirror};
  };
  static const std::array rows = {row("<", "__lt__", Py_GT),  row("<=", "__le__", Py_GE), row("==", "__eq__", Py_EQ),
                                  row("!=", "__ne__", Py_NE), row(">", "__gt__", Py_LT),  row(">=", "__ge__", Py_LE)};
  return rows[op];
}

// A null result, with no failure, if the operands are not varying numbers.
Ref OnVaryingNumbers(Tracer& t, PyObject* function, const char* symbol, Value a, Value b) {
  if (AsObject(a) == nullptr && AsObject(b) == nullptr) return {};
  const Args args{a, b};
  return AreVaryingNumbers(t, args) ? Computed(t, function, args, absl::StrCat("({} ", symbol, " {})")) : Ref();
}

// Forces an operand, unless it is a number that may become an input of a tensor operation.
Ref Operand(Tracer& t, Value value) { return IsVarying(t, value) ? Own(value) : Force(t, value); }

// Calls a special method of `self`. Null if there is none, or it returns NotImplemented.
Maybe<Ref> Attempt(Tracer& t, const Ref& method, Value self, Value other) {
  // A number knows only other numbers. Asking would specialise a varying one.
  if (!method || (AsObject(self, Object::Kind::kLazy) != nullptr && PayloadType(TypeOf(t, other)) == nullptr))
    return Ref();
  Ref result = CD_TRY(CallMethod(t, method, self, {other}));
  return TypeOf(t, result) == Py_TYPE(Py_NotImplemented) ? Ref() : result;
}

// Whether `method` concatenates or repeats a builtin sequence, which CPython tries after all numeric methods.
bool IsSequenceSlot(Tracer& t, const Ref& method) {
  const Ref forced = method && TypeOf(t, method) == &PyWrapperDescr_Type ? Force(t, method) : Ref();
  if (!forced) return false;
  const PySequenceMethods* slots = PyDescr_TYPE(RealConstant(forced))->tp_as_sequence;
  const void* slot = bridge::WrappedSlot(RealConstant(forced));
  return slots != nullptr &&
         (slot == reinterpret_cast<void*>(slots->sq_concat) || slot == reinterpret_cast<void*>(slots->sq_repeat));
}

// Calls the special method `name` of an Object, whose result must be a `type`. Null if there is no such method.
Maybe<Ref> Convert(Tracer& t, Value value, PyObject* name, PyTypeObject* type, Args args = {}) {
  const Ref result = CD_TRY(CallSpecial(t, value, name, std::move(args)));
  if (!result) return Ref();
  if (!IsA(t, result, type)) return t.Break(Reason::kRaises, "TypeError");
  if (AsObject(result, Object::Kind::kAddress) != nullptr) return t.Break(Reason::kIdentity, "it computes with `id()`");
  return CD_TRY(Unwrap(t, result));
}

bool IsPlainSet(Value value) { return PyFrozenSet_CheckExact(value) && IsPlainKey(ContentsOf(value).get()); }

// The data of a string, a number or bytes, for a conversion that found no special method.
Ref Convertible(Tracer& t, Value value) {
  const bool is_text = IsA(t, value, &PyUnicode_Type) || IsA(t, value, &PyBytes_Type);
  return is_text || IsImmutable(TypeOf(t, value)) ? Concrete(t, value) : BadCall(t);
}

Ref ToText(Tracer& t, Value value, PyObject* method, PyObject* (*native)(PyObject*)) {
  const Ref forced = CD_TRY(Force(t, value));
  if (AsObject(forced) == nullptr) return Native(t, native(forced.get()));
  return CD_TRY(Convert(t, forced, method, &PyUnicode_Type));
}

}  // namespace

Ref Binary(Tracer& t, BinaryOperator op, Value a, Value b, bool in_place) {
  const OperatorRow& row = RowOf(op);
  if (Ref computed = OnVaryingNumbers(t, row.function, row.symbol, a, b)) return computed;
  Ref left = CD_TRY(Operand(t, a));
  Ref right = CD_TRY(Operand(t, b));
  const auto is_raw = [](Value v) { return AsObject(v) == nullptr || AsObject(v)->kind == Object::Kind::kLazy; };
  // PyTorch's own concatenation would pin the other tuple's items.
  const bool joins_shapes = (Py_IS_TYPE(left.get(), Types().size) && PyTuple_Check(right.get())) ||
                            (Py_IS_TYPE(right.get(), Types().size) && PyTuple_Check(left.get()));
  if (is_raw(left) && is_raw(right) && !(joins_shapes && op == BinaryOperator::kAdd && !t.symbols.empty())) {
    left = CD_TRY(Force(t, left));
    right = CD_TRY(Force(t, right));
    if (op == BinaryOperator::kRemainder && (PyUnicode_Check(left.get()) || PyBytes_Check(left.get()))) {
      return CD_TRY(CallSpecial(t, left, row.method, {right}));
    }
    return Native(t,
                  bridge::Call(in_place ? row.in_place_function : row.function, {left.get(), right.get()}).release());
  }

  PyTypeObject* left_type = TypeOf(t, left);
  PyTypeObject* right_type = TypeOf(t, right);
  if (in_place) {
    if (Ref result = CD_TRY(Attempt(t, CD_TRY(Lookup(t, left_type, row.in_place)), left, right))) return result;
  }
  const Ref method = CD_TRY(Lookup(t, left_type, row.method));
  Ref reflected = left_type == right_type ? Ref() : CD_TRY(Lookup(t, right_type, row.reflected));
  bool right_first = IsSequenceSlot(t, method);
  if (reflected && IsSubtype(t, right_type, left_type)) {
    const Ref inherited = CD_TRY(Lookup(t, left_type, row.reflected));
    right_first |= !inherited || !CD_TRY(Is(t, inherited, reflected));
  }
  if (right_first) {
    if (Ref result = CD_TRY(Attempt(t, std::exchange(reflected, {}), right, left))) return result;
  }
  if (Ref result = CD_TRY(Attempt(t, method, left, right))) return result;
  if (Ref result = CD_TRY(Attempt(t, reflected, right, left))) return result;
  const char* suffix = in_place ? "=" : op == BinaryOperator::kPower ? " or pow()" : "";
  return Raise(PyExc_TypeError, "unsupported operand type(s) for %s%s: '%s' and '%s'", row.symbol, suffix,
               left_type->tp_name, right_type->tp_name);
}

Ref Unary(Tracer& t, UnaryOperator op, Value value) {
  struct Row {
    const char* method;
    const char* pattern;
    const char* label;
  };
  static constexpr std::array<Row, 4> kRows = {{{"__neg__", "-{}", "unary -"},
                                                {"__pos__", "+{}", "unary +"},
                                                {"__invert__", "~{}", "unary ~"},
                                                {"__abs__", "abs({})", "abs()"}}};
  const Row& row = kRows[static_cast<size_t>(op)];
  PyObject* name = bridge::Intern(row.method);
  if (IsVarying(t, value)) {
    PyObject* function = bridge::LookupInType(TypeOf(t, value), name);
    if (Ref computed = function != nullptr ? Computed(t, function, {value}, row.pattern) : Ref()) return computed;
  }
  if (Ref result = CD_TRY(CallSpecial(t, value, name))) return result;
  return Raise(PyExc_TypeError, "bad operand type for %s: '%s'", row.label, TypeOf(t, value)->tp_name);
}

Ref Compare(Tracer& t, int op, Value a, Value b) {
  const ComparisonRow& row = ComparisonOf(op);
  const auto is_plain = [](Value value) {
    const Object* lazy = AsObject(value, Object::Kind::kLazy);
    return IsPlainValue(lazy != nullptr ? Value(lazy->real) : value);
  };
  if ((IsVarying(t, a) || IsVarying(t, b)) && is_plain(a) && is_plain(b)) {
    if (Ref computed = Computed(t, row.function, {a, b}, absl::StrCat("({} ", row.symbol, " {})"))) return computed;
  }
  const Ref left = CD_TRY(Operand(t, a));
  const Ref right = CD_TRY(Operand(t, b));
  if (AsObject(left) == nullptr && AsObject(right) == nullptr) {
    return Native(t, PyObject_RichCompare(left.get(), right.get(), op));
  }
  const Object* left_address = AsObject(left, Object::Kind::kAddress);
  const Object* right_address = AsObject(right, Object::Kind::kAddress);
  if (left_address != nullptr && right_address != nullptr && (op == Py_EQ || op == Py_NE)) {
    return Bool(CD_TRY(Is(t, left_address->parts[0], right_address->parts[0])) == (op == Py_EQ));
  }
  if (left_address != nullptr) return Compare(t, op, CD_TRY(NumberOfAddress(t, *left_address)), right);
  if (right_address != nullptr) return Compare(t, op, left, CD_TRY(NumberOfAddress(t, *right_address)));

  PyTypeObject* left_type = TypeOf(t, left);
  PyTypeObject* right_type = TypeOf(t, right);
  Ref mirrored = CD_TRY(Lookup(t, right_type, ComparisonOf(row.mirror).method));
  if (left_type != right_type && IsSubtype(t, right_type, left_type)) {
    if (Ref result = CD_TRY(Attempt(t, std::exchange(mirrored, {}), right, left))) return result;
  }
  if (Ref result = CD_TRY(Attempt(t, CD_TRY(Lookup(t, left_type, row.method)), left, right))) return result;
  if (Ref result = CD_TRY(Attempt(t, mirrored, right, left))) return result;
  if (op == Py_EQ || op == Py_NE) return Bool(CD_TRY(Is(t, left, right)) == (op == Py_EQ));
  return Raise(PyExc_TypeError, "'%s' not supported between instances of '%s' and '%s'", row.symbol, left_type->tp_name,
               right_type->tp_name);
}

Maybe<bool> Truth(Tracer& t, Value value) {
  if (IsVarying(t, value)) return Truth(t, CD_TRY(Compare(t, Py_NE, value, CD_TRY(bridge::NewInt(0)))));
  const Ref forced = CD_TRY(Force(t, value));
  const Object* object = AsObject(forced);
  if (object == nullptr) {
    const int truth = PyObject_IsTrue(forced.get());
    CD_TRY(Check(truth));
    return truth > 0;
  }
  if (object->kind == Object::Kind::kTensor) return t.Break(Reason::kBranchOnTensor);
  if (const Ref truth = CD_TRY(Convert(t, forced, CD_NAME("__bool__"), &PyBool_Type))) return truth.get() == Py_True;
  if (!CD_TRY(Lookup(t, object->type(), CD_NAME("__len__")))) return true;
  return Truth(t, CD_TRY(Length(t, forced)));
}

Maybe<bool> Contains(Tracer& t, Value container, Value item) {
  const Ref forced = CD_TRY(Force(t, container));
  if (IsVarying(t, item) && (IsPlainKey(forced.get()) || IsPlainSet(forced))) {
    static PyObject* const contains = bridge::Import("operator", "contains").release();
    if (const Ref found = Computed(t, contains, {forced, item}, "contains({}, {})")) return Truth(t, found);
  }
  if (const Ref result = CD_TRY(CallSpecial(t, forced, CD_NAME("__contains__"), {item}))) return Truth(t, result);
  if (!CD_TRY(IsIterable(t, forced))) {
    return Raise(PyExc_TypeError, "argument of type '%s' is not iterable", TypeOf(t, forced)->tp_name);
  }
  const Ref iterator = CD_TRY(Iterate(t, forced));
  while (const Ref next = CD_TRY(Next(t, iterator))) {
    if (CD_TRY(Is(t, next, item)) || CD_TRY(Truth(t, CD_TRY(Compare(t, Py_EQ, next, item))))) return true;
  }
  return false;
}

Ref Length(Tracer& t, Value value) {
  Ref length = CD_TRY(CallSpecial(t, value, CD_NAME("__len__")));
  if (!length) return Raise(PyExc_TypeError, "object of type '%s' has no len()", TypeOf(t, value)->tp_name);
  if (!IsVarying(t, length)) length = CD_TRY(Index(t, length));
  if (CD_TRY(Truth(t, CD_TRY(Compare(t, Py_LT, length, CD_TRY(bridge::NewInt(0))))))) {
    return Raise(PyExc_ValueError, "__len__() should return >= 0");
  }
  return length;
}

Maybe<Py_hash_t> Hash(Tracer& t, Value value) {
  Ref forced = CD_TRY(Force(t, value));
  if (const Object* object = AsObject(forced); object != nullptr && object->kind != Object::Kind::kAddress) {
    const Ref method = CD_TRY(Lookup(t, object->type(), CD_NAME("__hash__")));
    if (!method || IsNone(t, method)) return Raise(PyExc_TypeError, "unhashable type: '%s'", object->type()->tp_name);
    forced = CD_TRY(Force(t, CD_TRY(CallMethod(t, method, forced, {}))));
    if (!IsA(t, forced, &PyLong_Type)) return Raise(PyExc_TypeError, "__hash__ method should return an integer");
    forced = CD_TRY(Unwrap(t, forced));
    // An int that fits is the hash itself, not something to hash again.
    const Py_ssize_t exact = PyLong_Check(forced.get()) ? PyLong_AsSsize_t(forced.get()) : -1;
    if (exact != -1) return exact;
    bridge::DropException();
  }
  if (const Object* address = AsObject(forced, Object::Kind::kAddress)) {
    Object* target = AsObject(address->parts[0]);
    if (target != nullptr) target->compared = true;
    t.address_hashed |= target == nullptr || target->kind != Object::Kind::kConstant;
    // Both are the real hashes, so an existing set keeps its order and an `id()` meets an equal int.
    PyObject* pointer = target != nullptr && target->real ? target->real.get() : address->parts[0].get();
    const bool inherited = address->maker.get() == CD_FIELD(&PyBaseObject_Type, "__hash__");
    return inherited ? PyBaseObject_Type.tp_hash(pointer) : reinterpret_cast<Py_hash_t>(pointer);
  }
  const Py_hash_t hash = PyObject_Hash(forced.get());
  if (hash == -1) return Failure{};
  return hash;
}

Ref GetItem(Tracer& t, Value container, Value key) {
  const Ref forced = CD_TRY(Force(t, container));
  if (Ref item = CD_TRY(CallSpecial(t, forced, CD_NAME("__getitem__"), {key}))) return item;
  const PyTypeObject* type = CD_TRY(AsClass(t, forced));
  if (type == nullptr) return Raise(PyExc_TypeError, "'%s' object is not subscriptable", TypeOf(t, forced)->tp_name);
  if (type == &PyType_Type) return Native(t, Py_GenericAlias(RealConstant(forced), CD_TRY(Concrete(t, key)).get()));
  if (const Ref method = CD_TRY(FindAttr(t, forced, CD_NAME("__class_getitem__")))) return Call(t, method, {key});
  return Raise(PyExc_TypeError, "type '%s' is not subscriptable", type->tp_name);
}

Done SetItem(Tracer& t, Value container, Value key, Value value) {
  if (value == nullptr ? CD_TRY(CallSpecial(t, container, CD_NAME("__delitem__"), {key}))
                       : CD_TRY(CallSpecial(t, container, CD_NAME("__setitem__"), {key, value}))) {
    return kDone;
  }
  if (value == nullptr) return t.Break(Reason::kRaises, "TypeError");
  return Raise(PyExc_TypeError, "'%s' object does not support item assignment", TypeOf(t, container)->tp_name);
}

Ref Index(Tracer& t, Value value) {
  const Ref forced = CD_TRY(Force(t, value));
  if (AsObject(forced) == nullptr) return Native(t, PyNumber_Index(forced.get()));
  if (AsObject(forced, Object::Kind::kInstance) != nullptr && IsA(t, forced, &PyLong_Type)) return Unwrap(t, forced);
  if (Ref index = CD_TRY(Convert(t, forced, CD_NAME("__index__"), &PyLong_Type))) return index;
  return Raise(PyExc_TypeError, "'%s' object cannot be interpreted as an integer", TypeOf(t, forced)->tp_name);
}

Ref ToInt(Tracer& t, Value value) {
  for (PyObject* name : {CD_NAME("__int__"), CD_NAME("__index__")}) {
    if (Ref number = CD_TRY(Convert(t, value, name, &PyLong_Type))) return number;
  }
  return Native(t, PyNumber_Long(CD_TRY(Convertible(t, value)).get()));
}

Ref ToFloat(Tracer& t, Value value) {
  if (Ref number = CD_TRY(Convert(t, value, CD_NAME("__float__"), &PyFloat_Type))) return number;
  const Ref index = CD_TRY(Convert(t, value, CD_NAME("__index__"), &PyLong_Type));
  return Native(t, PyNumber_Float(CD_TRY(Convertible(t, index ? Value(index) : value)).get()));
}

Ref ToStr(Tracer& t, Value value) { return ToText(t, value, CD_NAME("__str__"), PyObject_Str); }

Ref ToRepr(Tracer& t, Value value) { return ToText(t, value, CD_NAME("__repr__"), PyObject_Repr); }

Ref Format(Tracer& t, Value value, Value specification) {
  static PyObject* const format = bridge::Import("builtins", "format").release();
  if (Ref text =
          IsVarying(t, value) ? Computed(t, format, {value, CD_TRY(Force(t, specification))}, "format({}, {})") : Ref())
    return text;
  return CD_TRY(Convert(t, value, CD_NAME("__format__"), &PyUnicode_Type, {specification}));
}

}  // namespace dynamo::tracer
