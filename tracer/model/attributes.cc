#include "tracer/model/attributes.h"

#include "absl/strings/str_cat.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/exceptions.h"
#include "tracer/model/fields.h"
#include "tracer/model/instances.h"
#include "tracer/model/library_types.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

using Kind = Object::Kind;

template <typename Function>
bool IsSlot(const void* slot, Function* function) {
  return slot == reinterpret_cast<const void*>(function);
}

// Looks in the bases of `type` that follow `after`, or in all of them, one dict at a time.
Maybe<Ref> LookupInBases(Tracer& t, PyTypeObject* type, const PyTypeObject* after, PyObject* name) {
  PyObject* order = ResolutionOrder(t, type);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(order); ++i) {
    PyTypeObject* base = bridge::AsType(PyTuple_GET_ITEM(order, i));
    if (after != nullptr) {
      if (base == after) after = nullptr;
    } else if (IsImmutable(base)) {
      if (PyObject* found = PyDict_GetItem(bridge::TypeDict(base), name)) return Known(t, found);
    } else if (Ref found = CD_TRY(DictFind(t, ClassDict(t, base), name))) {
      return found;
    }
  }
  return Ref();
}

Maybe<Ref> LookupUncached(Tracer& t, PyTypeObject* type, PyObject* name) {
  PyObject* found = bridge::LookupInType(type, name);
  if (IsImmutable(type)) return found == nullptr ? Ref() : Known(t, found);
  if (t.class_written) return LookupInBases(t, type, nullptr, name);
  const guards::SourceId source = t.guards.TypeAttribute(type, name);
  t.guards.ExpectPresent(source, found != nullptr);
  return found == nullptr ? Ref() : Lazy(t, found, source);
}

Maybe<bool> Defines(Tracer& t, Value attribute, PyObject* method) {
  PyTypeObject* type = TypeOf(t, attribute);
  if (IsImmutable(type)) return bridge::LookupInType(type, method) != nullptr;
  return static_cast<bool>(CD_TRY(Lookup(t, type, method)));
}

Maybe<bool> HasSetter(Tracer& t, Value attribute) {
  return CD_TRY(Defines(t, attribute, CD_NAME("__set__"))) || CD_TRY(Defines(t, attribute, CD_NAME("__delete__")));
}

// Whether a class attribute comes before the instance's own.
Maybe<bool> Overrides(Tracer& t, const Ref& attribute) {
  return attribute && CD_TRY(HasSetter(t, attribute)) && CD_TRY(Defines(t, attribute, CD_NAME("__get__")));
}

Failure RaiseMissing(Tracer& t, Value owner, PyObject* name) {
  PyObject* real = RealConstant(owner);
  if (real != nullptr && PyType_Check(real)) {
    return Raise(PyExc_AttributeError, "type object '%s' has no attribute '%U'", bridge::AsType(real)->tp_name, name);
  }
  if (const char* module = real != nullptr && PyModule_Check(real) ? PyModule_GetName(real) : nullptr) {
    return Raise(PyExc_AttributeError, "module '%s' has no attribute '%U'", module, name);
  }
  return Raise(PyExc_AttributeError, "'%s' object has no attribute '%U'", TypeOf(t, owner)->tp_name, name);
}

Failure Missing(Tracer& t, Value owner, PyObject* name) {
  RaiseMissing(t, owner, name);
  Annotate("name", name);
  return Annotate("obj", owner);
}

// The Find functions give null, without the cost of an exception, when nothing has the name.

Maybe<Ref> FindInInstance(Tracer& t, Value owner, PyObject* name) {
  PyTypeObject* type = TypeOf(t, owner);
  const Ref attribute = CD_TRY(Lookup(t, type, name));
  if (!CD_TRY(Overrides(t, attribute))) {
    if (const Ref dict = CD_TRY(InstanceDict(t, owner))) {
      if (Ref own = CD_TRY(DictFind(t, dict, name))) return own;
    }
  }
  return attribute ? CD_TRY(Bind(t, attribute, owner, type)) : Ref();
}

Maybe<Ref> FindInClass(Tracer& t, Value owner, PyObject* name) {
  PyTypeObject* type = bridge::AsType(RealConstant(owner));
  const Ref meta_attribute = CD_TRY(Lookup(t, Py_TYPE(type), name));
  if (!CD_TRY(Overrides(t, meta_attribute))) {
    if (const Ref own = CD_TRY(Lookup(t, type, name))) return CD_TRY(Bind(t, own, nullptr, type));
  }
  return meta_attribute ? CD_TRY(Bind(t, meta_attribute, owner, Py_TYPE(type))) : Ref();
}

Maybe<Ref> FindInModule(Tracer& t, Value owner, PyObject* name) {
  if (Ref found = CD_TRY(FindInInstance(t, owner, name))) return found;
  const Ref fallback = CD_TRY(DictFind(t, CD_TRY(InstanceDict(t, owner)), CD_NAME("__getattr__")));
  return fallback ? CD_TRY(Call(t, fallback, {name})) : Ref();
}

Maybe<Ref> FindInSuper(Tracer& t, Value owner, PyObject* name) {
  const Object& super = *AsObject(owner);
  if (super.parts.empty()) return t.Break(Reason::kUnsupportedConstruct, "a `super` object from outside");
  if (PyUnicode_CompareWithASCIIString(name, "__class__") == 0) return Constant(t, super.type());
  PyTypeObject* after = bridge::AsType(RealConstant(super.parts[0]));
  const Value self = super.parts[1];
  PyTypeObject* as_class = CD_TRY(AsClass(t, self));
  const bool on_class = as_class != nullptr && IsSubtype(t, as_class, after);
  PyTypeObject* start = on_class ? as_class : TypeOf(t, self);
  const Ref attribute = CD_TRY(LookupInBases(t, start, after, name));
  return attribute ? CD_TRY(Bind(t, attribute, on_class ? Value(nullptr) : self, start)) : Ref();
}

Maybe<Ref> FindInMethod(Tracer& t, Value owner, PyObject* name) {
  const Object& method = *AsObject(owner);
  const bool is_own = bridge::LookupInType(method.type(), name) != nullptr &&
                      Py_TYPE(bridge::LookupInType(method.type(), name)) != &PyGetSetDescr_Type;
  if (is_own || name == CD_NAME("__class__") || name == CD_NAME("__self__")) return FindInInstance(t, owner, name);
  return FindAttr(t, method.parts[0], name);
}

Maybe<Ref> FindWith(Tracer& t, const void* slot, Value owner, PyObject* name) {
  if (AsObject(owner, Kind::kBound) != nullptr) return FindInMethod(t, owner, name);
  if (IsSlot(slot, PyObject_GenericGetAttr) || IsSlot(slot, Types().thread_local_type->tp_getattro))
    return FindInInstance(t, owner, name);
  if (IsSlot(slot, PyType_Type.tp_getattro)) return FindInClass(t, owner, name);
  // That of pybind11's metaclass differs only in leaving a method wrapped.
  if (IsSlot(slot, Py_TYPE(Types().attention_backend)->tp_getattro)) return FindInClass(t, owner, name);
  if (IsSlot(slot, PyModule_Type.tp_getattro)) return FindInModule(t, owner, name);
  if (IsSlot(slot, PySuper_Type.tp_getattro)) return FindInSuper(t, owner, name);
  if (PyObject* real = RealConstant(owner); real != nullptr && IsImmutable(Py_TYPE(real))) {
    return Known(t, CD_TRY(Ref::Steal(PyObject_GetAttr(real, name))).get());
  }
  return t.Break(Reason::kUnknownAttribute, absl::StrCat(TypeOf(t, owner)->tp_name, ".", bridge::Str(name)));
}

// The C function behind `method`, or null if it is not a slot wrapper.
Maybe<const void*> SlotBehind(Tracer& t, Value method) {
  if (TypeOf(t, method) != &PyWrapperDescr_Type) return static_cast<const void*>(nullptr);
  return static_cast<const void*>(bridge::WrappedSlot(RealConstant(CD_TRY(Force(t, method)))));
}

// Null if nothing has the name and nothing raised.
Maybe<Ref> Find(Tracer& t, Value owner, PyObject* name) {
  PyTypeObject* type = TypeOf(t, owner);
  const Ref getattribute = CD_TRY(Lookup(t, type, CD_NAME("__getattribute__")));
  if (const void* slot = CD_TRY(SlotBehind(t, getattribute))) {
    Maybe<Ref> result = FindWith(t, slot, owner, name);
    if (result.ok()) {
      if (Ref found = result.take()) return found;
    }
  } else if (Ref found = CallMethod(t, getattribute, owner, {name})) {
    return found;
  }
  if (PyErr_Occurred() != nullptr && !IsPending(t, PyExc_AttributeError)) return Failure{};
  Ref raised = bridge::TakeException();
  if (const Ref fallback = CD_TRY(Lookup(t, type, CD_NAME("__getattr__"))))
    return CD_TRY(CallMethod(t, fallback, owner, {name}));
  if (!raised) return Ref();
  PyErr_SetRaisedException(raised.release());
  return Failure{};
}

Done SetInInstance(Tracer& t, Value owner, PyObject* name, Value value) {
  PyTypeObject* type = TypeOf(t, owner);
  const Ref attribute = CD_TRY(Lookup(t, type, name));
  if (attribute && CD_TRY(HasSetter(t, attribute))) return Assign(t, attribute, owner, value);
  if (AsObject(owner) == nullptr && bridge::HasInstanceDict(type)) {
    return t.Break(Reason::kUnsupportedConstruct, absl::StrCat("attributes of a new ", type->tp_name));
  }
  const Ref dict = CD_TRY(InstanceDict(t, owner));
  if (!dict && attribute)
    return Raise(PyExc_AttributeError, "'%s' object attribute '%U' is read-only", type->tp_name, name);
  if (!dict && bridge::kPythonMinor >= 13 && type->tp_setattro == PyObject_GenericSetAttr) {
    Raise(PyExc_AttributeError, "'%s' object has no attribute '%U' and no __dict__ for setting new attributes",
          type->tp_name, name);
    Annotate("name", name);
    return Annotate("obj", owner);
  }
  if (!dict || (value == nullptr && !CD_TRY(DictFind(t, dict, name)))) return Missing(t, owner, name);
  return value == nullptr ? DictDelete(t, dict, name) : DictStore(t, dict, name, value);
}

Ref BindProperty(Tracer& t, Value property, Value instance) {
  const Ref getter = CD_TRY(ReadField(t, property, CD_FIELD(&PyProperty_Type, "fget")));
  if (IsNone(t, getter)) return t.Break(Reason::kRaises, "AttributeError");
  return Call(t, getter, {instance});
}

}  // namespace

Maybe<Ref> Lookup(Tracer& t, PyTypeObject* type, PyObject* name) {
  const auto found = t.class_attributes.find({type, name});
  if (found != t.class_attributes.end()) return found->second.second;
  Ref attribute = CD_TRY(LookupUncached(t, type, name));
  t.class_attributes[{type, name}] = {Own(name), attribute};
  return attribute;
}

Ref GetAttr(Tracer& t, Value owner, PyObject* name) {
  const Ref forced = CD_TRY(Force(t, owner));
  if (Ref found = CD_TRY(Find(t, forced, name))) return found;
  return Missing(t, forced, name);
}

Maybe<Ref> FindAttr(Tracer& t, Value owner, PyObject* name) {
  Maybe<Ref> found = Find(t, CD_TRY(Force(t, owner)), name);
  if (!found.ok() && Catch(t, PyExc_AttributeError)) return Ref();
  return found;
}

Ref GetAttrWith(Tracer& t, const void* slot, Value owner, PyObject* name) {
  const Ref forced = CD_TRY(Force(t, owner));
  if (Ref found = CD_TRY(FindWith(t, slot, forced, name))) return found;
  return Missing(t, forced, name);
}

Done SetAttr(Tracer& t, Value owner, PyObject* name, Value value) {
  if (value == nullptr) {
    CD_TRY(CallSpecial(t, owner, CD_NAME("__delattr__"), {name}));
  } else {
    CD_TRY(CallSpecial(t, owner, CD_NAME("__setattr__"), {name, value}));
  }
  return kDone;
}

Done SetAttrWith(Tracer& t, const void* slot, Value owner, PyObject* name, Value value) {
  const Ref forced = CD_TRY(Force(t, owner));
  PyTypeObject* as_class = CD_TRY(AsClass(t, forced));
  const bool generic = IsSlot(slot, PyObject_GenericSetAttr) || IsSlot(slot, Types().thread_local_type->tp_setattro);
  if (as_class == nullptr && generic) return SetInInstance(t, forced, name, value);
  if (as_class != nullptr && IsSlot(slot, PyType_Type.tp_setattro) && !IsImmutable(as_class)) {
    t.class_written = true;
    CD_TRY(SetInInstance(t, forced, name, value));
    absl::erase_if(t.class_attributes,
                   [name](const auto& entry) { return PyUnicode_Compare(entry.first.second, name) == 0; });
    return kDone;
  }
  return t.Break(Reason::kUnknownAttribute, absl::StrCat(TypeOf(t, forced)->tp_name, ".", bridge::Str(name)));
}

Ref Bind(Tracer& t, Value attribute, Value instance, PyTypeObject* type) {
  const Ref get = CD_TRY(Lookup(t, TypeOf(t, attribute), CD_NAME("__get__")));
  if (!get) return Own(attribute);
  const Ref descriptor = CD_TRY(Force(t, attribute));
  if (CD_TRY(SlotBehind(t, get)) == nullptr) {
    return Call(t, get, {descriptor, instance == nullptr ? Value(Py_None) : instance, Constant(t, type)});
  }
  return BindWith(t, PyDescr_TYPE(RealConstant(CD_TRY(Force(t, get)))), descriptor, instance, type);
}

Ref BindWith(Tracer& t, const PyTypeObject* kind, Value descriptor, Value instance, PyTypeObject* type) {
  const Ref attribute = CD_TRY(Force(t, descriptor));
  if (kind == &PyStaticMethod_Type) return CD_TRY(ReadField(t, attribute, CD_FIELD(&PyStaticMethod_Type, "__func__")));
  if (kind == &PyClassMethod_Type) {
    const Ref function = CD_TRY(ReadField(t, attribute, CD_FIELD(&PyClassMethod_Type, "__func__")));
    return CD_TRY(Defines(t, function, CD_NAME("__get__"))) ? Bind(t, function, Constant(t, type), type)
                                                            : NewMethod(t, function, Constant(t, type));
  }
  if (kind == &PyClassMethodDescr_Type) return NewMethod(t, attribute, Constant(t, type));
  if (instance == nullptr) return Own(attribute);
  if (kind == &PyFunction_Type || kind == &PyMethodDescr_Type || kind == &PyWrapperDescr_Type ||
      kind == Types().lru_cache || kind == t.wrapper_type) {
    return NewMethod(t, attribute, instance);
  }
  if (kind == &PyInstanceMethod_Type) {  // A method of one of pybind11's classes.
    return NewMethod(t, Constant(t, PyInstanceMethod_GET_FUNCTION(RealConstant(attribute))), instance);
  }
  if (kind == &PyProperty_Type) return BindProperty(t, attribute, instance);
  PyObject* real = RealConstant(attribute);
  const Ref self = CD_TRY(Force(t, instance));
  if (kind == &PyMemberDescr_Type || kind == &PyGetSetDescr_Type) {
    if (!IsA(t, self, PyDescr_TYPE(real))) return t.Break(Reason::kRaises, "TypeError");
    if (Ref value = CD_TRY(ReadField(t, self, real))) return value;
    if (PyDescr_TYPE(real) == &PyCell_Type) return Raise(PyExc_ValueError, "Cell is empty");
    return Missing(t, self, PyDescr_NAME(real));
  }
  if (const std::optional<Py_ssize_t> index = real != nullptr ? bridge::NamedTupleIndex(real) : std::nullopt) {
    return Ref::Borrow(PyTuple_GetItem(CD_TRY(Unwrap(t, self)).get(), *index));
  }
  return t.Break(Reason::kUnknownFunction, absl::StrCat("a method of ", TypeOf(t, self)->tp_name));
}

Done Assign(Tracer& t, Value descriptor, Value instance, Value value) {
  PyObject* name = value == nullptr ? CD_NAME("__delete__") : CD_NAME("__set__");
  if (CD_TRY(CallSpecial(t, descriptor, name, value == nullptr ? Args{instance} : Args{instance, value}))) return kDone;
  return Raise(PyExc_AttributeError, "%U", name);
}

Done AssignWith(Tracer& t, const PyTypeObject* kind, Value descriptor, Value instance, Value value) {
  const Ref forced = CD_TRY(Force(t, descriptor));
  if (kind == &PyProperty_Type) {
    PyObject* field = value == nullptr ? CD_FIELD(&PyProperty_Type, "fdel") : CD_FIELD(&PyProperty_Type, "fset");
    const Ref function = CD_TRY(ReadField(t, forced, field));
    if (!IsNone(t, function)) {
      CD_TRY(Call(t, function, value == nullptr ? Args{instance} : Args{instance, value}));
      return kDone;
    }
    const Object& property = *AsObject(forced);
    const Ref name = property.real ? bridge::PropertyName(property.real.get()) : Ref();
    const Ref owner = CD_TRY(Ref::Steal(PyType_GetQualName(TypeOf(t, instance))));
    if (!name) return t.Break(Reason::kRaises, "AttributeError");
    return Raise(PyExc_AttributeError, "property %R of %R object has no %s", name.get(), owner.get(),
                 value == nullptr ? "deleter" : "setter");
  }
  if (kind == &PyMemberDescr_Type || kind == &PyGetSetDescr_Type) {
    return WriteField(t, CD_TRY(Force(t, instance)), RealConstant(forced), value);
  }
  if (RealConstant(forced) != nullptr && bridge::NamedTupleIndex(RealConstant(forced))) {
    return Raise(PyExc_AttributeError, value == nullptr ? "can't delete attribute" : "can't set attribute");
  }
  return t.Break(Reason::kUnknownFunction, absl::StrCat(kind->tp_name, ".__set__"));
}

Ref NewMethod(Tracer& t, Value function, Value self) {
  const PyTypeObject* kind = TypeOf(t, function);
  const bool builtin = kind == &PyMethodDescr_Type || kind == &PyClassMethodDescr_Type;
  Ref method = t.heap.New(Kind::kBound, builtin                        ? &PyCFunction_Type
                                        : kind == &PyWrapperDescr_Type ? Types().method_wrapper
                                                                       : &PyMethod_Type);
  AsObject(method)->parts = {Own(function), Own(self)};
  return method;
}

Ref NewSuper(Tracer& t, Value type, Value self) {
  PyTypeObject* after = CD_TRY(AsClass(t, type));
  PyTypeObject* as_class = CD_TRY(AsClass(t, self));
  if (after == nullptr || !(IsA(t, self, after) || (as_class != nullptr && IsSubtype(t, as_class, after)))) {
    return t.Break(Reason::kRaises, "TypeError");
  }
  return NewMade(t, &PySuper_Type, {Constant(t, after), CD_TRY(Force(t, self))});
}

}  // namespace dynamo::tracer
