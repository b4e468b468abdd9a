#include "tracer/model/values.h"

#include <algorithm>
#include <array>
#include <cstdarg>
#include <span>

#include "absl/strings/str_cat.h"
#include "bridge/torch/torch.h"
#include "tracer/model/containers.h"
#include "tracer/model/library_types.h"
#include "tracer/model/measured.h"
#include "tracer/model/numbers.h"
#include "tracer/model/shapes.h"
#include "tracer/model/sizes.h"
#include "tracer/number_history.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

using guards::SourceId;
using Kind = Object::Kind;

bool IsSingleton(PyObject* real) {
  const LibraryTypes& types = Types();
  const PyTypeObject* type = Py_TYPE(real);
  return real == Py_None || type == &PyBool_Type || real == Py_Ellipsis || real == Py_NotImplemented ||
         type == types.dtype || type == types.layout || type == types.memory_format;
}

// Whether a C function is a method of some instance, as opposed to a function of a module or a class.
bool IsBoundToInstance(PyObject* function) {
  PyObject* self = PyCFunction_GET_SELF(function);
  return self != nullptr && !PyModule_Check(self) && !PyType_Check(self) &&
         bridge::LookupInType(Py_TYPE(self),
                              bridge::Intern(reinterpret_cast<PyCFunctionObject*>(function)->m_ml->ml_name)) != nullptr;
}

// Objects that matter by identity and have no state of their own that a trace would read unguarded.
bool IsConstantObject(PyObject* real) {
  if (PyCFunction_Check(real)) return !IsBoundToInstance(real);
  const LibraryTypes& types = Types();
  const PyTypeObject* type = Py_TYPE(real);
  return PyType_Check(real) || PyModule_Check(real) || PyCode_Check(real) || type == &PyMethodDescr_Type ||
         type == &PyWrapperDescr_Type || type == &PyClassMethodDescr_Type || type == &PyGetSetDescr_Type ||
         type == &PyMemberDescr_Type || type == &PyInstanceMethod_Type || type == &Py_GenericAliasType ||
         std::ranges::count(types.constant_types, type) > 0 ||
         (Py_TYPE(real)->tp_call != nullptr && IsRecordable(real));
}

Ref MapSlice(Tracer& t, PyObject* object, Ref (*convert)(Tracer&, Value)) {
  const auto* slice = reinterpret_cast<PySliceObject*>(object);
  const Ref start = CD_TRY(convert(t, slice->start));
  const Ref stop = CD_TRY(convert(t, slice->stop));
  const Ref step = CD_TRY(convert(t, slice->step));
  const bool same = start.get() == slice->start && stop.get() == slice->stop && step.get() == slice->step;
  return same ? Own(object) : Ref::Steal(PySlice_New(start.get(), stop.get(), step.get()));
}

Ref NewBound(Tracer& t, PyTypeObject* type, Ref function, Ref self) {
  Ref bound = t.heap.New(Kind::kBound, type);
  AsObject(bound)->parts = {std::move(function), std::move(self)};
  return bound;
}

// The descriptor that a bound C method came from.
PyObject* DescriptorOf(PyObject* method) {
  const char* name = reinterpret_cast<PyCFunctionObject*>(method)->m_ml->ml_name;
  for (PyObject* base : ItemsOf(Py_TYPE(PyCFunction_GET_SELF(method))->tp_mro)) {
    PyObject* found = PyDict_GetItemString(bridge::TypeDict(bridge::AsType(base)), name);
    if (found != nullptr && Py_IS_TYPE(found, &PyMethodDescr_Type) &&
        reinterpret_cast<PyMethodDescrObject*>(found)->d_method == reinterpret_cast<PyCFunctionObject*>(method)->m_ml) {
      return found;
    }
  }
  return nullptr;
}

Ref Member(Tracer& t, const Object& lazy, Py_ssize_t offset, const char* label) {
  const SourceId source = t.guards.Pointer(lazy.source, {.offset = offset, .immutable = true}, label);
  return Lazy(t, *bridge::PointerAddress(lazy.real.get(), offset), source);
}

Ref ResolveBound(Tracer& t, const Object& lazy) {
  PyObject* real = lazy.real.get();
  Ref bound;
  if (PyMethod_Check(real)) {
    bound = NewBound(t, &PyMethod_Type, Member(t, lazy, offsetof(PyMethodObject, im_func), ".__func__"),
                     Member(t, lazy, offsetof(PyMethodObject, im_self), ".__self__"));
  } else if (!PyCFunction_Check(real)) {
    bound = NewBound(t, Py_TYPE(real), Member(t, lazy, bridge::kWrappedDescriptor.offset, ".__objclass__"),
                     Member(t, lazy, bridge::kWrappedSelf.offset, ".__self__"));
  } else {
    PyObject* descriptor = DescriptorOf(real);
    if (descriptor == nullptr) return t.Break(Reason::kUnknownFunction, t.guards.NameOf(lazy.source));
    static PyObject* const name_of =
        bridge::Call(bridge::Import("operator", "attrgetter").get(), {CD_NAME("__qualname__")}).release();
    t.guards.ExpectEquals(t.guards.Call(name_of, {lazy.source}, "{}.__qualname__"),
                          CD_TRY(bridge::Call(name_of, {real})).get());
    bound = NewBound(t, Py_TYPE(real), Constant(t, descriptor),
                     Member(t, lazy, offsetof(PyCFunctionObject, m_self), ".__self__"));
  }
  AsObject(bound)->source = lazy.source;
  AsObject(bound)->real = lazy.real;
  return bound;
}

// A raw tuple, slice or view like the real one, of traced values.
Ref CopyImmutable(Tracer& t, const Object& lazy) {
  PyObject* real = lazy.real.get();
  if (PyTuple_Check(real)) {
    Ref items = CD_TRY(LazyElements(t, real, lazy.source));
    for (PyObject* item : ItemsOf(items)) AsObject(item)->varying |= lazy.varying;
    return items;
  }
  if (PySlice_Check(real)) {
    const Ref slice = CD_TRY(Ref::Steal(PySlice_New(Member(t, lazy, offsetof(PySliceObject, start), ".start").get(),
                                                    Member(t, lazy, offsetof(PySliceObject, stop), ".stop").get(),
                                                    Member(t, lazy, offsetof(PySliceObject, step), ".step").get())));
    return MapSlice(t, slice.get(), Force);
  }
  const Ref mapping = Member(t, lazy, bridge::kViewedMapping.offset, ".mapping");
  const char* method = ViewMethod(Py_TYPE(real));
  if (method == nullptr) return Ref::Steal(PyDictProxy_New(mapping.get()));
  return bridge::CallMethod(CD_TRY(Unwrap(t, mapping)).get(), method);
}

Ref Resolve(Tracer& t, Object& lazy) {
  if (IsSymbolic(lazy.self())) return DecideSymbolic(t, lazy);
  if (lazy.measured) return BreakAtMeasured(t);
  PyObject* real = lazy.real.get();
  const bool guarded = t.guards.source(lazy.source).kind != guards::Source::Kind::kConstant;
  if (IsSingleton(real) || IsConstantObject(real)) {
    if (guarded) t.guards.ExpectIs(lazy.source, real);
    return IsSingleton(real) ? lazy.real : Constant(t, real);
  }
  const auto is_int = [](PyObject* item) { return PyLong_CheckExact(item); };
  if (guarded && Py_IS_TYPE(real, Types().size) && std::ranges::all_of(ItemsOf(real), is_int))
    return ResolveShape(t, lazy);
  if (IsPlainValue(real)) {
    if (t.last_chance && (IsVarying(t, lazy.self()) || (lazy.varying && PyUnicode_Check(real)))) {
      return t.Break(Reason::kKeepsChanging, t.guards.NameOf(lazy.source));
    }
    if (guarded) t.guards.ExpectEquals(lazy.source, real);
    if (guarded && (PyLong_Check(real) || PyFloat_Check(real))) t.history.Record(t.guards.NameOf(lazy.source), real);
    return lazy.real;
  }
  if (PyMethod_Check(real) || PyCFunction_Check(real) || Py_IS_TYPE(real, Types().method_wrapper)) {
    t.guards.ExpectType(lazy.source, Py_TYPE(real));
    return ResolveBound(t, lazy);
  }
  if (PyTuple_CheckExact(real) || PySlice_Check(real) || Py_IS_TYPE(real, &PyDictProxy_Type) ||
      ViewMethod(Py_TYPE(real)) != nullptr) {
    t.guards.ExpectType(lazy.source, Py_TYPE(real));
    Ref raw = CD_TRY(CopyImmutable(t, lazy));
    if (raw.get() != real) t.heap.SetOrigin(raw.get(), lazy.self());  // The empty tuple is one object.
    return raw;
  }
  return Existing(t, real, lazy.source);
}

// Takes in an object that C code made from traced values.
Ref Adopt(Tracer& t, PyObject* raw) {
  if (PyTuple_Check(raw) || IsPlainValue(raw)) return Own(raw);
  if (PySlice_Check(raw)) return MapSlice(t, raw, Force);  // C code must see which bounds are None.
  if (const Heap::Origin* origin = t.heap.OriginOf(raw)) {
    const Object* owner = origin->owner ? AsObject(origin->owner) : nullptr;
    return owner != nullptr && owner->payload.get() == raw ? origin->owner : Own(raw);
  }
  if (PyList_CheckExact(raw) || PyDict_CheckExact(raw)) return Own(raw);
  if (IsConstantObject(raw)) return Constant(t, raw);
  if (PyCFunction_Check(raw)) {
    if (PyObject* descriptor = DescriptorOf(raw)) {
      return NewBound(t, Py_TYPE(raw), Constant(t, descriptor), Own(PyCFunction_GET_SELF(raw)));
    }
  }
  if (PyExceptionInstance_Check(raw) && (IsImmutable(Py_TYPE(raw)) || Py_IS_TYPE(raw, Types().exception_group))) {
    Ref exception = t.heap.New(Kind::kInstance, Py_TYPE(raw));
    SetPayload(t, *AsObject(exception), Own(raw));
    return exception;
  }
  if (!IsImmutable(Py_TYPE(raw)) || PyFunction_Check(raw) || PyCFunction_Check(raw)) {
    return t.Break(Reason::kUnsupportedConstruct, absl::StrCat("a ", Py_TYPE(raw)->tp_name, " made by C code"));
  }
  t.heap.SetOrigin(raw, nullptr);
  return Own(raw);
}

bool GuardIdentity(Tracer& t, SourceId a, SourceId b, bool same) {
  if (same) {
    t.guards.ExpectSame(a, b);
  } else {
    t.guards.ExpectDistinct(std::array{a}, std::array{b});
  }
  return same;
}

// The Object that carries the identity of a forced value that existed before the trace, or null.
Object* OutsideIdentity(Tracer& t, Value value) {
  if (Object* object = AsObject(value)) return object->existed() ? object : nullptr;
  const Heap::Origin* origin = t.heap.OriginOf(value);
  return origin != nullptr && origin->owner ? AsObject(origin->owner, Kind::kLazy) : nullptr;
}

// Equal strings or numbers may or may not be one object, so if one has a source, it is identity that is guarded.
std::optional<bool> AreSamePlainValue(Tracer& t, Value a, Value b) {
  const Object* left = AsObject(a, Kind::kLazy);
  const Object* right = AsObject(b, Kind::kLazy);
  PyObject* first = left != nullptr ? left->real.get() : static_cast<PyObject*>(a);
  PyObject* second = right != nullptr ? right->real.get() : static_cast<PyObject*>(b);
  if ((left == nullptr && right == nullptr) || !IsPlainValue(first) || !IsPlainValue(second) || IsSingleton(first) ||
      !guards::SameConstant(first, second) || (left != nullptr && left->varying) ||
      (right != nullptr && right->varying)) {
    return std::nullopt;
  }
  return GuardIdentity(t, left != nullptr ? left->source : t.guards.Constant(first),
                       right != nullptr ? right->source : t.guards.Constant(second), first == second);
}

Ref MapItems(Tracer& t, PyObject* tuple, Ref (*convert)(Tracer&, Value)) {
  std::vector<Ref> items;
  for (PyObject* item : ItemsOf(tuple)) items.push_back(CD_TRY(convert(t, item)));
  const bool same = std::ranges::equal(items, ItemsOf(tuple), {}, &Ref::get);
  return same ? Own(tuple) : bridge::NewTuple(items);
}

Ref ConcreteContainer(Tracer& t, PyObject* raw) {
  if (PySlice_Check(raw)) return MapSlice(t, raw, Concrete);
  if (PyTuple_Check(raw)) return MapItems(t, raw, Concrete);
  if (PyByteArray_Check(raw)) return Own(raw);
  const bool is_dict = PyDict_CheckExact(raw);
  if (!is_dict && !PyList_Check(raw) && !PyAnySet_Check(raw) && !Py_IS_TYPE(raw, Types().deque))
    return t.Break(Reason::kOpaqueArgument, Describe(t, raw));
  const Ref source = is_dict ? CD_TRY(Ref::Steal(PyMapping_Items(raw))) : Own(raw);
  const Ref items = CD_TRY(Ref::Steal(PySequence_Tuple(source.get())));
  return bridge::Call(bridge::AsObject(is_dict ? &PyDict_Type : Py_TYPE(raw)),
                      {CD_TRY(MapItems(t, items.get(), Concrete)).get()});
}

}  // namespace

bool IsPlainValue(PyObject* real) {
  const PyTypeObject* type = Py_TYPE(real);
  if (type == &PyUnicode_Type || type == &PyLong_Type || type == &PyFloat_Type || IsSingleton(real)) return true;
  const LibraryTypes& types = Types();
  return type == &PyBytes_Type || type == &PyComplex_Type || type == &PyRange_Type || type == types.device ||
         type == types.size || type == types.finfo || type == types.iinfo;
}

bool IsPlainKey(PyObject* real) {
  if (PyTuple_CheckExact(real)) return std::ranges::all_of(ItemsOf(real), IsPlainKey);
  if (IsPlainValue(real)) return true;
  return AsObject(real) == nullptr && IsConstantObject(real) &&
         (IsImmutable(Py_TYPE(real)) || Py_TYPE(real)->tp_hash == PyBaseObject_Type.tp_hash);
}

Ref Lazy(Tracer& t, PyObject* real, SourceId source) {
  if (AsObject(real) != nullptr) return Own(real);  // An attribute of a class that the trace defined.
  Ref& lazy = t.heap.LazyOf(source);
  if (!lazy) {
    lazy = t.heap.New(Kind::kLazy, Py_TYPE(real));
    AsObject(lazy)->source = source;
    AsObject(lazy)->real = Own(real);
  }
  return lazy;
}

Ref Known(Tracer& t, PyObject* real) {
  return IsPlainValue(real) || AsObject(real) != nullptr ? Own(real) : Lazy(t, real, t.guards.Constant(real));
}

Ref Constant(Tracer& t, PyObject* real) {
  if (Object* known = t.heap.Find(real)) return Own(known->self());
  Ref constant = t.heap.New(Kind::kConstant, Py_TYPE(real));
  Object& object = *AsObject(constant);
  object.source = t.guards.Constant(real);
  object.real = Own(real);
  t.heap.Remember(real, constant);
  return constant;
}

Ref Existing(Tracer& t, PyObject* real, SourceId source) {
  const bool has_address = real != guards::AbsentDict();
  if (Object* known = has_address ? t.heap.Find(real) : nullptr) {
    t.guards.ExpectSame(source, known->source);
    return Own(known->self());
  }
  PyTypeObject* type = Py_TYPE(real);
  t.guards.ExpectType(source, type);
  const bool is_tensor = type == bridge::TensorType() || type == bridge::ParameterType();
  Ref existing = t.heap.New(is_tensor ? Kind::kTensor : Kind::kInstance, type);
  AsObject(existing)->source = source;
  AsObject(existing)->real = Own(real);
  t.heap.Remember(has_address ? real : nullptr, existing);
  return existing;
}

Ref Force(Tracer& t, Value value) {
  Object* object = AsObject(value);
  if (object == nullptr) return Adopt(t, value);
  if (object->kind != Kind::kLazy) return Own(value);
  if (!object->resolved) object->resolved = Resolve(t, *object);
  return object->resolved;
}

Ref ForceDeep(Tracer& t, Value value) {
  Ref forced = CD_TRY(Force(t, value));
  if (!PyTuple_CheckExact(forced.get())) return forced;
  const Nesting nesting = CD_TRY(Nesting::Enter(t));
  return MapItems(t, forced.get(), ForceDeep);
}

Ref Concrete(Tracer& t, Value value) {
  Ref forced = CD_TRY(Force(t, value));
  if (IsPlainValue(forced.get()) || Py_IS_TYPE(forced.get(), Types().match)) return forced;
  Object* object = AsObject(forced);
  if (object != nullptr && object->kind == Kind::kConstant) {
    if (!object->existed()) return t.Break(Reason::kOpaqueArgument, "a class that it defined");
    return object->real;
  }
  const Nesting nesting = CD_TRY(Nesting::Enter(t));
  if (object == nullptr) return ConcreteContainer(t, forced.get());
  if (object->type() == Types().size)
    return bridge::Call(object->class_object.get(), {CD_TRY(Concrete(t, object->payload)).get()});
  // The copy is of the builtin class, which has none of a mapping's own `__missing__` or `__getitem__`.
  if (PayloadType(object->type()) == nullptr || PyExceptionClass_Check(object->class_object.get()) ||
      (PyType_IsSubtype(object->type(), &PyDict_Type) != 0 && object->type() != &PyDict_Type)) {
    return t.Break(Reason::kOpaqueArgument, Describe(t, forced));
  }
  PyObject* payload = CD_TRY(Payload(t, *object));
  return IsPlainValue(payload) ? Own(payload) : ConcreteContainer(t, payload);
}

PyTypeObject* TypeOf(Tracer& t, Value value) {
  const Object* object = AsObject(value);
  if (object == nullptr) {
    const Heap::Origin* origin = PyExceptionInstance_Check(value) ? t.heap.OriginOf(value) : nullptr;
    return origin != nullptr ? AsObject(origin->owner)->type() : Py_TYPE(value);
  }
  if (object->kind != Kind::kLazy || object->resolved || object->measured || IsSymbolic(value)) return object->type();
  // A module's class can be assigned, although the builtin one is immutable.
  const bool is_fixed = t.guards.source(object->source).kind == guards::Source::Kind::kConstant &&
                        IsImmutable(object->type()) && object->type() != &PyModule_Type;
  if (!is_fixed) t.guards.ExpectType(object->source, object->type());
  return object->type();
}

PyObject* ResolutionOrder(Tracer& t, PyTypeObject* type) {
  const Object* known = t.heap.Find(bridge::AsObject(type));
  if (!IsImmutable(type) && (known == nullptr || known->existed())) {
    const SourceId source = t.guards.Constant(bridge::AsObject(type));
    t.guards.ExpectEquals(t.guards.Pointer(source, bridge::kMethodResolutionOrder, ".__mro__"), type->tp_mro);
  }
  return type->tp_mro;
}

bool IsSubtype(Tracer& t, PyTypeObject* type, PyTypeObject* base) {
  // Assigning to `__bases__` cannot change an instance's layout, so only Python classes can come or go.
  if (type != base && !IsImmutable(base) && base != bridge::TensorType()) ResolutionOrder(t, type);
  return PyType_IsSubtype(type, base) != 0;
}

Maybe<PyTypeObject*> AsClass(Tracer& t, Value value) {
  if (PyType_IsSubtype(TypeOf(t, value), &PyType_Type) == 0) return static_cast<PyTypeObject*>(nullptr);
  return bridge::AsType(RealConstant(CD_TRY(Force(t, value))));
}

Maybe<bool> Is(Tracer& t, Value a, Value b) {
  if (static_cast<PyObject*>(a) == b) return true;
  if (TypeOf(t, a) != TypeOf(t, b)) return false;
  if (const std::optional<bool> same = AreSamePlainValue(t, a, b)) return *same;
  const Ref left = CD_TRY(Force(t, a));
  const Ref right = CD_TRY(Force(t, b));
  if (left.get() == right.get()) return true;
  const Object* first = OutsideIdentity(t, left);
  const Object* second = OutsideIdentity(t, right);
  if (first == nullptr || second == nullptr || first->kind == Kind::kConstant) return false;
  return GuardIdentity(t, first->source, second->source, first->real.get() == second->real.get());
}

std::string Describe(Tracer& t, Value value) {
  const Object* object = AsObject(value);
  if (object != nullptr && object->existed()) return absl::StrCat("`", t.guards.NameOf(object->source), "`");
  return absl::StrCat("a ", (object != nullptr ? object->type() : Py_TYPE(value))->tp_name);
}

Failure Raise(PyObject* type, const char* format, ...) {  // NOLINT(modernize-avoid-variadic-functions)
  va_list arguments;
  va_start(arguments, format);
  PyErr_FormatV(type, format, arguments);
  va_end(arguments);
  return {};
}

}  // namespace dynamo::tracer
