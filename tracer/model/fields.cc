#include "tracer/model/fields.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/exceptions.h"
#include "tracer/model/library_types.h"
#include "tracer/model/numbers.h"
#include "tracer/model/tensors.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

using guards::SourceId;
using Kind = Object::Kind;

std::string_view NameOf(PyObject* descriptor) { return PyUnicode_AsUTF8(PyDescr_NAME(descriptor)); }

Failure Unknown(Tracer& t, PyObject* descriptor) {
  return t.Break(Reason::kUnknownAttribute, absl::StrCat(PyDescr_TYPE(descriptor)->tp_name, ".", NameOf(descriptor)));
}

PyObject* GetNatively(PyObject* descriptor, PyObject* object) {
  return Py_TYPE(descriptor)->tp_descr_get(descriptor, object, bridge::AsObject(Py_TYPE(object)));
}

bool BelongsToPayload(const Object& object, PyObject* descriptor) {
  PyTypeObject* base = PayloadType(object.type());
  return base != nullptr && PyType_IsSubtype(base, PyDescr_TYPE(descriptor)) != 0;
}

// Whether all the getters of this C type only read.
bool HasPureGetters(const PyTypeObject* type) {
  return type == &PyFunction_Type || type == &PyType_Type || type == &PyProperty_Type || type == &PyModule_Type ||
         type == bridge::AsType(PyExc_BaseException) || type == &PyStaticMethod_Type || type == &PyClassMethod_Type;
}

Maybe<Ref> ReadExisting(Tracer& t, const Object& object, PyObject* descriptor, const char* label) {
  PyObject* real = object.real.get();
  const bool is_class = PyType_Check(real);
  const bool fixed = object.kind == Kind::kConstant &&
                     (is_class ? IsImmutable(bridge::AsType(real)) || !object.existed() : !PyModule_Check(real));
  const std::optional<bridge::PointerField> field = fixed ? std::nullopt : bridge::AsPointerField(descriptor);
  if (field) {
    const SourceId source =
        t.guards.Pointer(object.source, *field, label != nullptr ? label : absl::StrCat(".", NameOf(descriptor)));
    PyObject* value = *bridge::PointerAddress(real, field->offset);
    t.guards.ExpectPresent(source, value != nullptr);
    if (value != nullptr) return Lazy(t, value, source);
    return field->null_is_none ? None() : Ref();
  }
  if (!fixed && !HasPureGetters(PyDescr_TYPE(descriptor))) return Unknown(t, descriptor);
  const Ref value = Ref::Steal(GetNatively(descriptor, real));
  if (!value && !Catch(t, PyExc_AttributeError)) return Failure{};
  if (fixed) return value ? Known(t, value.get()) : Ref();
  const Ref getter = CD_TRY(bridge::GetAttr(descriptor, "__get__"));
  const SourceId source = t.guards.Call(getter.get(), {object.source}, absl::StrCat("{}.", NameOf(descriptor)));
  t.guards.ExpectPresent(source, static_cast<bool>(value));
  return value ? Lazy(t, value.get(), source) : Ref();
}

// The class whose dict holds this field, or null if it is another kind of field.
PyTypeObject* ClassOfDictField(const Object& object, PyObject* descriptor) {
  const std::string_view name = NameOf(descriptor);
  const bool in_dict = name == "__doc__" || name == "__module__" || name == "__annotations__";
  PyTypeObject* type =
      in_dict && PyDescr_TYPE(descriptor) == &PyType_Type ? bridge::AsType(object.real.get()) : nullptr;
  return type != nullptr && !IsImmutable(type) ? type : nullptr;
}

// From 3.14 on, a function computes the annotations when they are first read. For a class or a function that the trace
// has made, this gives either of the two. Null if the usual rules apply.
Maybe<Ref> ReadDeferredAnnotations(Tracer& t, Object& object, PyObject* descriptor) {
  const bool wants_function = NameOf(descriptor) == "__annotate__";
  const auto evaluate = [&t](const Ref& function) {
    return function && !IsNone(t, function) ? Call(t, function, {bridge::NewInt(1)}) : Ref::Steal(PyDict_New());
  };
  if (object.type() == &PyFunction_Type && !wants_function) {
    Ref value = CD_TRY(evaluate(CD_TRY(ReadField(t, object.self(), CD_FIELD(&PyFunction_Type, "__annotate__")))));
    InitField(object, descriptor, value);
    return value;
  }
  if (PyDescr_TYPE(descriptor) != &PyType_Type || IsImmutable(bridge::AsType(object.real.get()))) return Ref();
  const Ref dict = ClassDict(t, bridge::AsType(object.real.get()));
  if (Ref own = CD_TRY(DictFind(t, dict, PyDescr_NAME(descriptor)))) return own;
  Ref function = CD_TRY(DictFind(t, dict, CD_NAME("__annotate_func__")));
  if (wants_function) return function ? function : None();
  if (Ref known = CD_TRY(DictFind(t, dict, CD_NAME("__annotations_cache__")))) return known;
  Ref value = CD_TRY(evaluate(function));
  CD_TRY(DictStore(t, dict, CD_NAME("__annotations_cache__"), value));
  return value;
}

PyObject* DictOfThisThread(PyObject* /*self*/, PyObject* local) {
  return Types().thread_local_type->tp_getattro(local, CD_NAME("__dict__"));
}

Ref ExistingDict(Tracer& t, PyObject* real, SourceId source, Value owner) {
  Ref dict = Existing(t, real, source);
  if (!AsObject(dict)->owner) AsObject(dict)->owner = Own(owner);
  return dict;
}

}  // namespace

Ref ClassDict(Tracer& t, PyTypeObject* type) {
  const Ref owner = Constant(t, type);
  Object& object = *AsObject(owner);
  PyObject* real = bridge::TypeDict(type);
  if (!object.dict) object.dict = ExistingDict(t, real, t.guards.Constant(real), owner);
  return object.dict;
}

Maybe<Ref> InstanceDict(Tracer& t, Value owner) {
  Object* object = AsObject(owner);
  if (object != nullptr && object->existed() && PyType_IsSubtype(object->type(), Types().thread_local_type) != 0) {
    const Ref dict = Computed(t, CFunction<"dict_of_this_thread", DictOfThisThread, METH_O>(), {owner}, "{}.__dict__");
    return dict ? CD_TRY(Force(t, dict)) : t.Break(Reason::kRaises, "an exception in `__init__`");
  }
  if (object == nullptr || !bridge::HasInstanceDict(object->type())) return Ref();
  if (object->dict) return object->dict;
  if (object->kind == Kind::kConstant && PyType_Check(object->real.get())) {
    return ClassDict(t, bridge::AsType(object->real.get()));
  }
  if (object->existed()) {
    const SourceId source = t.guards.InstanceDict(object->source);
    object->dict = ExistingDict(t, guards::LoadDirect(t.guards.source(source), object->real.get(), {}), source, owner);
  } else {
    object->dict = CD_TRY(Ref::Steal(PyDict_New()));
  }
  return object->dict;
}

Maybe<Ref> ReadField(Tracer& t, Value owner, PyObject* descriptor, const char* label) {
  Object* object = AsObject(owner);
  if (object != nullptr) {
    const auto found = std::ranges::find(object->fields, descriptor, &Object::Field::descriptor);
    if (found != object->fields.end()) return found->value;
  }
  const std::string_view name = NameOf(descriptor);
  if (name == "__class__") return Constant(t, TypeOf(t, owner));
  if (object == nullptr) return CD_TRY(Native(t, GetNatively(descriptor, owner)));
  if (name == "__dict__") {
    Ref dict = CD_TRY(InstanceDict(t, owner));
    if (PyDescr_TYPE(descriptor) == &PyType_Type) return CD_TRY(Native(t, PyDictProxy_New(dict.get())));
    if (dict && AsObject(dict) == nullptr) t.heap.SetOrigin(dict.get(), owner);
    return dict;
  }
  if (!object->existed() && (name == "__annotations__" || name == "__annotate__") && bridge::kPythonMinor >= 14) {
    if (Ref value = CD_TRY(ReadDeferredAnnotations(t, *object, descriptor))) return value;
  }
  if (PyTypeObject* type = ClassOfDictField(*object, descriptor)) {
    if (Ref value = CD_TRY(DictFind(t, ClassDict(t, type), PyDescr_NAME(descriptor)))) return value;
    if (!object->existed()) return Unknown(t, descriptor);
  }
  if (object->kind == Kind::kTensor) return CD_TRY(ReadTensorField(t, *object, descriptor));
  if (object->kind == Kind::kBound && (name == "__func__" || name == "__self__")) {
    return object->parts[name == "__self__" ? 1 : 0];
  }
  if (BelongsToPayload(*object, descriptor) &&
      !(object->existed() && PyExceptionClass_Check(object->class_object.get()))) {
    if (PyExceptionClass_Check(object->class_object.get())) return CD_TRY(ReadExceptionField(t, *object, descriptor));
    return CD_TRY(Native(t, GetNatively(descriptor, CD_TRY(Payload(t, *object)))));
  }
  if (object->real) return ReadExisting(t, *object, descriptor, label);
  if (object->type() == &PyFunction_Type) {  // Its payload is a real function, with the defaults of its code.
    Ref value = CD_TRY(Native(t, GetNatively(descriptor, object->payload.get())));
    if (name == "__annotations__") InitField(*object, descriptor, value);
    return value;
  }
  const std::optional<bridge::PointerField> field = bridge::AsPointerField(descriptor);
  if (!field || object->kind != Kind::kInstance) return Unknown(t, descriptor);
  return field->null_is_none ? None() : Ref();
}

void InitField(Object& object, PyObject* descriptor, Ref value) {
  const auto found = std::ranges::find(object.fields, descriptor, &Object::Field::descriptor);
  if (found != object.fields.end()) {
    found->value = std::move(value);
  } else {
    object.fields.push_back({descriptor, std::move(value)});
  }
}

Done WriteField(Tracer& t, Value owner, PyObject* descriptor, Value value) {
  if (PyTypeObject* type = RealConstant(owner) != nullptr && value != nullptr
                               ? ClassOfDictField(*AsObject(owner), descriptor)
                               : nullptr) {
    return DictStore(t, ClassDict(t, type), PyDescr_NAME(descriptor), value);
  }
  if (Object* tensor = AsObject(owner, Kind::kTensor)) return WriteTensorField(t, *tensor, descriptor, value);
  Object* object = AsObject(owner, Kind::kInstance);
  if (object == nullptr) return Unknown(t, descriptor);
  if (BelongsToPayload(*object, descriptor) && !object->existed()) {
    if (PyExceptionClass_Check(object->class_object.get())) return WriteExceptionField(t, *object, descriptor, value);
    return Check(Py_TYPE(descriptor)->tp_descr_set(descriptor, object->payload.get(), value));
  }
  if (NameOf(descriptor) == "__dict__" && !object->existed() && value != nullptr && IsA(t, value, &PyDict_Type)) {
    object->dict = CD_TRY(Force(t, value));
    InitField(*object, descriptor, object->dict);
    return kDone;
  }
  const bool is_member = Py_IS_TYPE(descriptor, &PyMemberDescr_Type);
  const bool writable_member =
      is_member && bridge::AsPointerField(descriptor).has_value() &&
      (reinterpret_cast<PyMemberDescrObject*>(descriptor)->d_member->flags & Py_READONLY) == 0 &&
      !BelongsToPayload(*object, descriptor);
  if (value == nullptr) {
    const bool deletable =
        object->type() == &PyCell_Type || (writable_member && !IsImmutable(PyDescr_TYPE(descriptor)));
    if (!deletable) return Unknown(t, descriptor);
    if (is_member && !CD_TRY(ReadField(t, owner, descriptor)))
      return Raise(PyExc_AttributeError, "%U", PyDescr_NAME(descriptor));
  } else if (object->type() == &PyFunction_Type && NameOf(descriptor) == "__annotate__" && !object->existed()) {
    if (!IsNone(t, value) && TypeOf(t, value) != &PyFunction_Type) return Unknown(t, descriptor);
    const auto is_outdated = [](const Object::Field& field) { return NameOf(field.descriptor) == "__annotations__"; };
    if (!IsNone(t, value)) std::erase_if(object->fields, is_outdated);
  } else if (!writable_member && object->type() != &PyCell_Type) {
    // A function's setters only check the type of the value.
    const std::string_view name = NameOf(descriptor);
    const PyTypeObject* expected = name == "__name__" || name == "__qualname__"            ? &PyUnicode_Type
                                   : name == "__annotations__" || name == "__kwdefaults__" ? &PyDict_Type
                                   : name == "__defaults__" || name == "__type_params__"   ? &PyTuple_Type
                                                                                           : nullptr;
    const bool takes_any = name == "__doc__" || name == "__module__";
    if (PyDescr_TYPE(descriptor) != &PyFunction_Type || (!takes_any && TypeOf(t, value) != expected))
      return Unknown(t, descriptor);
  }
  InitField(*object, descriptor, Own(value));
  return kDone;
}

Ref NewCell(Tracer& t, Ref contents) {
  Ref cell = t.heap.New(Kind::kInstance, &PyCell_Type);
  InitField(*AsObject(cell), CD_FIELD(&PyCell_Type, "cell_contents"), std::move(contents));
  return cell;
}

Maybe<Ref> ReadCell(Tracer& t, Value cell, const char* name) {
  return ReadField(t, CD_TRY(Force(t, cell)), CD_FIELD(&PyCell_Type, "cell_contents"), name);
}

Done WriteCell(Tracer& t, Value cell, Value contents) {
  return WriteField(t, CD_TRY(Force(t, cell)), CD_FIELD(&PyCell_Type, "cell_contents"), contents);
}

}  // namespace dynamo::tracer
