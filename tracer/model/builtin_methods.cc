#include "tracer/model/builtin_methods.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/exceptions.h"
#include "tracer/model/iteration.h"
#include "tracer/model/library_types.h"
#include "tracer/model/numbers.h"
#include "tracer/model/operators.h"
#include "tracer/model/shapes.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

using Kind = Object::Kind;

bool IsOneOf(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

// The slots that mean the same on every C type. Null if `descriptor` is not one of them.
Maybe<Ref> CallCommonSlot(Tracer& t, PyObject* descriptor, std::string_view name, const Args& args) {
  const void* slot = bridge::WrappedSlot(descriptor);
  if (slot == nullptr) return Ref();
  PyTypeObject* owner = PyDescr_TYPE(descriptor);
  if (slot == reinterpret_cast<void*>(PyObject_SelfIter) && args.Are(1)) return Own(args[0]);
  if (name == "__get__" && args.Are(2, 3)) {
    const Value instance = IsNone(t, args[1]) ? Value(nullptr) : args[1];
    PyTypeObject* type = args.size() == 3 ? CD_TRY(AsClass(t, args[2])) : nullptr;
    return CD_TRY(BindWith(t, owner, args[0], instance, type != nullptr ? type : TypeOf(t, args[1])));
  }
  if ((name == "__set__" && args.Are(3)) || (name == "__delete__" && args.Are(2))) {
    CD_TRY(AssignWith(t, owner, args[0], args[1], args.size() == 3 ? args[2] : nullptr));
    return None();
  }
  const bool reads = name == "__getattribute__";
  if (!reads && name != "__setattr__" && name != "__delattr__") return Ref();
  if (!args.Are(name == "__setattr__" ? 3 : 2) || !IsA(t, args[1], &PyUnicode_Type)) return BadCall(t);
  const Ref attribute = CD_TRY(Unwrap(t, args[1]));
  if (reads) return CD_TRY(GetAttrWith(t, slot, args[0], attribute.get()));
  CD_TRY(SetAttrWith(t, slot, args[0], attribute.get(), args.size() == 3 ? args[2] : nullptr));
  return None();
}

// Methods of classes, patterns and the like that only read immutable state.
bool IsPureOnConstant(const PyTypeObject* owner, std::string_view name) {
  if (owner == Types().pattern) return true;
  if (owner == &PyType_Type) return IsOneOf(name, {"__repr__", "__or__", "__ror__", "mro"});
  if (IsOneOf(name, {"__eq__", "__ne__", "__hash__", "__repr__", "__or__", "__ror__"})) return true;
  return (owner == Types().union_type || owner == &Py_GenericAliasType) && name == "__getitem__";
}

// Methods whose result shows the class of `self`, which a payload does not have.
bool DependsOnSubclass(const PyTypeObject* base, std::string_view name) {
  if (IsOneOf(name, {"__reduce__", "__reduce_ex__", "__sizeof__"})) return true;
  const bool copies_own_class = base == &PyODict_Type || base == Types().deque || base == Types().defaultdict;

  return copies_own_class && IsOneOf(name, {"copy", "__copy__", "__or__", "__ror__", "__add__", "__mul__"});
}

// `text % values`. It asks what its operands are, and a stand-in claims to be everything.
Ref Interpolate(Tracer& t, PyObject* descriptor, Value text, Value values) {
  const Ref operand = CD_TRY(ForceDeep(t, IsA(t, values, &PyTuple_Type) ? CD_TRY(Unwrap(t, values)) : Own(values)));
  const auto is_object = [](PyObject* value) { return AsObject(value) != nullptr; };
  const bool opaque =
      PyTuple_Check(operand.get()) ? std::ranges::any_of(ItemsOf(operand), is_object) : is_object(operand.get());
  if (opaque && PyBytes_Check(text)) return t.Break(Reason::kOpaqueArgument, "objects to format as bytes");
  Ref result = CallNatively(t, descriptor, {text, operand});
  return !result && opaque ? BadCall(t) : result;
}

bool IsOfPythonClass(const Ref& value) { return AsObject(value) != nullptr && !IsImmutable(AsObject(value)->type()); }

// An exception may have several builtin bases, and its payload is of only one.
Ref CallOfSecondBase(Tracer& t, PyObject* descriptor, std::string_view name, Object& exception, Args args) {
  PyObject* payload = CD_TRY(Payload(t, exception));
  args.positional[0] = Own(payload);
  if (name == "__init__") return CallNatively(t, bridge::LookupInType(Py_TYPE(payload), CD_NAME("__init__")), args);
  if (name != "__str__") return Unmodelled(t, descriptor);
  const Ref arguments = CD_TRY(Ref::Steal(PyException_GetArgs(payload)));
  return Native(t, PyObject_Str(CD_TRY(Ref::Steal(PyObject_Call(bridge::AsObject(PyDescr_TYPE(descriptor)),
                                                                arguments.get(), nullptr)))
                                    .get()));
}

// An existing match is immutable, so the guards can call its methods.
Ref CallOnMatch(Tracer& t, PyObject* descriptor, Args args) {
  CD_TRY(ConvertArguments(t, args, Concrete, 1));
  Ref result = Computed(t, descriptor, args, "{}." + bridge::Str(PyDescr_NAME(descriptor)) + "()");
  if (!result) return t.Break(Reason::kRaises, "IndexError");
  // Equal calls share one source, but each `groupdict()` is a dict of its own.
  return IsA(t, result, &PyDict_Type) ? Ref::Steal(PyDict_Copy(CD_TRY(Unwrap(t, result)).get())) : result;
}

// The `repr` of a subclass's payload, under the subclass's name where the builtin shows its own.
Ref RenamedRepr(Tracer& t, PyObject* descriptor, const Args& args, PyTypeObject* subclass) {
  Ref text = CD_TRY(CallNatively(t, descriptor, args));
  const Ref name = CD_TRY(Ref::Steal(PyType_GetName(subclass)));
  if (PySet_Check(args[0]) && PyObject_Size(args[0]) > 0)
    return Ref::Steal(PyUnicode_FromFormat("%U(%U)", name.get(), text.get()));
  const Ref builtin = CD_TRY(Ref::Steal(PyType_GetName(Py_TYPE(args[0]))));
  if (IsPlainValue(args[0]) || PyUnicode_Tailmatch(text.get(), builtin.get(), 0, PY_SSIZE_T_MAX, -1) <= 0) return text;
  return Ref::Steal(PyUnicode_Replace(text.get(), builtin.get(), name.get(), 1));
}

// `Pattern.sub` calls a function back.
Ref ConcreteOrFunction(Tracer& t, Value value) {
  const PyTypeObject* type = TypeOf(t, value);
  return type == &PyFunction_Type || type == &PyMethod_Type ? Force(t, value) : Concrete(t, value);
}

Ref ConcreteItems(Tracer& t, Value iterable) {
  if (!CD_TRY(IsIterable(t, iterable))) return Raise(PyExc_TypeError, "can only join an iterable");
  std::vector<Ref> items = CD_TRY(Collect(t, iterable));
  for (Ref& item : items) item = CD_TRY(Unwrap(t, item));
  return bridge::NewTuple(items);
}

Done PrepareForValue(Tracer& t, std::string_view name, bool is_slot, Args& args) {
  if (name == "format" || name == "format_map") return kDone;
  if (name == "join") return ConvertArguments(t, args, ConcreteItems, 1);

  CD_TRY(ConvertKeywords(t, args, Concrete));
  return ConvertArguments(t, args, is_slot ? Unwrap : Concrete, 1);
}

// Leaves lazy what the method only stores, so that it is not guarded.
Done PrepareForContainer(Tracer& t, Value self, std::string_view name, bool is_slot, Args& args) {
  if (IsOneOf(name, {"append", "appendleft"})) return kDone;
  if (PySet_Check(args[0]) && args.Are(2) && IsA(t, args[1], &PySet_Type)) return ConvertArguments(t, args, Unwrap, 1);
  if (IsOneOf(name, {"__getitem__", "__setitem__", "__delitem__", "__contains__", "insert", "setdefault", "get", "pop",
                     "add", "discard", "remove", "index", "count", "move_to_end"})) {
    if (args.size() > 1) args.positional[1] = CD_TRY(KeyFor(t, self, args[1]));
    return kDone;
  }
  if (PyDict_Check(args[0]) && IsOneOf(name, {"update", "__init__", "__ior__"}))
    return ConvertArguments(t, args, MergeSource, 1);
  if (name == "sort") return ConvertKeywords(t, args, Force);
  return ConvertArguments(t, args, is_slot && name != "__init__" && name != "__iadd__" ? Unwrap : UnwrapExact, 1);
}

}  // namespace

Ref MergeSource(Tracer& t, Value mapping) {
  PyTypeObject* type = TypeOf(t, mapping);
  const Ref iterate = PyType_IsSubtype(type, &PyDict_Type) != 0 ? CD_TRY(Lookup(t, type, CD_NAME("__iter__"))) : Ref();
  const bool direct =
      iterate && RealConstant(CD_TRY(Force(t, iterate))) == bridge::LookupInType(&PyDict_Type, CD_NAME("__iter__"));
  return direct ? Unwrap(t, mapping) : UnwrapExact(t, mapping);
}

Ref CallBuiltinMethod(Tracer& t, PyObject* descriptor, Args args) {
  PyTypeObject* owner = PyDescr_TYPE(descriptor);
  const std::string_view name = PyUnicode_AsUTF8(PyDescr_NAME(descriptor));
  if (Py_IS_TYPE(descriptor, &PyClassMethodDescr_Type)) {
    if (name != "__class_getitem__") return Unmodelled(t, descriptor);
    CD_TRY(ConvertArguments(t, args, Concrete));
    const Ref alias = Ref::Steal(PyObject_Call(descriptor, CD_TRY(bridge::NewTuple(args.positional)).get(), nullptr));
    return alias ? Known(t, alias.get()) : BadCall(t);
  }
  if (args.size() == 0 || !IsA(t, args[0], owner)) return BadCall(t);
  if (Ref result = CD_TRY(CallCommonSlot(t, descriptor, name, args))) return result;

  if (Ref result = owner == Types().size ? CD_TRY(CallShapeMethod(t, name, args)) : Ref()) return result;

  Ref self = CD_TRY(owner == Types().size ? Concrete(t, args[0]) : Force(t, args[0]));
  Object* object = AsObject(self);
  if (object == nullptr) {
    if (name == "__enter__") return Unmodelled(t, descriptor);  // That of torch.device pushes a mode.
    args.positional[0] = self;
  } else if (object->kind == Kind::kConstant) {
    if (!IsPureOnConstant(owner, name) || owner == &PyBaseObject_Type) return Unmodelled(t, descriptor);
    if (IsOneOf(name, {"__eq__", "__ne__"}) && args.Are(2) && TypeOf(t, args[1]) != object->type()) {
      return Own(Py_NotImplemented);
    }
    CD_TRY(ConvertArguments(t, args, ConcreteOrFunction));
    CD_TRY(ConvertKeywords(t, args, ConcreteOrFunction));
    return CallNatively(t, descriptor, args);
  } else {
    if (name == "__format__" && args.Are(2) && !CD_TRY(Truth(t, args[1]))) return ToStr(t, self);  // A subclass's own.
    if (owner == Types().match && args.keywords.empty()) return CallOnMatch(t, descriptor, std::move(args));
    PyTypeObject* base = PayloadType(object->type());
    if (base != nullptr && PyExceptionClass_Check(base) && PyType_IsSubtype(base, owner) == 0) {
      return CallOfSecondBase(t, descriptor, name, *object, std::move(args));
    }
    if (base == nullptr || owner == &PyBaseObject_Type || PyType_IsSubtype(base, owner) == 0 ||
        (base != object->type() && DependsOnSubclass(base, name))) {
      return Unmodelled(t, descriptor);
    }
    args.positional[0] = Own(CD_TRY(Payload(t, *object)));
    if (name == "__repr__" && base != object->type() && !object->unordered) {
      return RenamedRepr(t, descriptor, args, object->type());
    }
    if (object->unordered && name == "__iter__" && !CD_TRY(IsChanged(*object))) return Iterate(t, object->parts[0]);
    if (object->unordered && IsOneOf(name, {"__iter__", "pop", "__repr__"})) {
      return t.Break(Reason::kIdentity, "the order of " + Describe(t, self));
    }
  }
  if (name == "__mod__" && args.Are(2) && (owner == &PyUnicode_Type || owner == &PyBytes_Type)) {
    return Interpolate(t, descriptor, args[0], args[1]);
  }
  const bool is_slot = Py_IS_TYPE(descriptor, &PyWrapperDescr_Type);
  const bool disguises = std::ranges::any_of(std::span(args.positional).subspan(1), IsOfPythonClass);
  CD_TRY(IsPlainValue(args[0]) ? PrepareForValue(t, name, is_slot, args)
                               : PrepareForContainer(t, self, name, is_slot, args));
  Ref result = CallNatively(t, descriptor, args);
  if (name == "__format__" && result.get() == args[0]) return self;
  // C code saw a payload or a stand-in, and so did its complaint. Repeating a sequence has a message of its own too.
  const bool misworded = disguises || IsOneOf(name, {"__mul__", "__rmul__", "__imul__"});
  return !result && misworded && IsPending(t, PyExc_TypeError) ? BadCall(t) : result;
}

}  // namespace dynamo::tracer
