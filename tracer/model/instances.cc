#include "tracer/model/instances.h"

#include "absl/strings/str_cat.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/exception_groups.h"
#include "tracer/model/library_types.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

Maybe<bool> Inherits(Tracer& t, PyTypeObject* type, PyObject* name) {
  const Ref method = CD_TRY(Force(t, CD_TRY(Lookup(t, type, name))));
  return RealConstant(method) == bridge::LookupInType(&PyBaseObject_Type, name);
}

Ref NewPayload(Tracer& t, PyTypeObject* base, Args args) {
  if (base->tp_hash == PyObject_HashNotImplemented)
    return bridge::Call(bridge::AsObject(base));  // `__init__` fills it.
  if (!PyExceptionClass_Check(base)) return Unwrap(t, CD_TRY(Call(t, Constant(t, base), std::move(args))));
  if (base == ExceptionGroupType()) {
    const bool is_sequence = args.Are(2) && (IsA(t, args[1], &PyList_Type) || IsA(t, args[1], &PyTuple_Type));
    return is_sequence ? NewGroupPayload(t, args[0], args[1]) : BadCall(t);
  }
  return Ref::Steal(base->tp_new(base, CD_TRY(bridge::NewTuple(args.positional)).get(), nullptr));
}

}  // namespace

PyTypeObject* AllocatingBase(PyTypeObject* type) {
  PyTypeObject* base = type;
  while (!IsImmutable(base) && base->tp_dealloc == Types().python_class_destructor) base = base->tp_base;
  // A C class with no state of its own, such as `typing.Generic`, is as good as `object`.
  const bool stateless =
      base->tp_new == PyBaseObject_Type.tp_new && base->tp_basicsize == PyBaseObject_Type.tp_basicsize;
  return stateless ? &PyBaseObject_Type : base;
}

Ref Construct(Tracer& t, PyTypeObject* type, Args args) {
  const Ref cls = Constant(t, type);
  Args with_class = args;
  with_class.Prepend(cls);
  Ref instance = CD_TRY(Call(t, CD_TRY(GetAttr(t, cls, CD_NAME("__new__"))), std::move(with_class)));
  if (!IsA(t, instance, type)) return instance;
  const Ref result = CD_TRY(CallSpecial(t, instance, CD_NAME("__init__"), std::move(args)));
  return IsNone(t, result) ? instance : BadCall(t);
}

Ref Allocate(Tracer& t, PyTypeObject* base, Args args) {
  PyTypeObject* type = args.size() > 0 ? CD_TRY(AsClass(t, args.PopFront())) : nullptr;
  if (type == nullptr || !IsSubtype(t, type, base) || AllocatingBase(type)->tp_new != base->tp_new) return BadCall(t);
  base = AllocatingBase(type);
  const bool plain = base == &PyBaseObject_Type || base == Types().simple_namespace;
  if (!plain && PayloadType(type) != base) return Unmodelled(t, bridge::AsObject(type));
  if (PyType_HasFeature(type, Py_TPFLAGS_IS_ABSTRACT) != 0) return BadCall(t);
  if (base == &PyBaseObject_Type && !args.Are(0) &&
      (!CD_TRY(Inherits(t, type, CD_NAME("__new__"))) || CD_TRY(Inherits(t, type, CD_NAME("__init__"))))) {
    return BadCall(t);
  }
  if (CD_TRY(Lookup(t, type, CD_NAME("__del__"))))
    return t.Break(Reason::kFinalizer, absl::StrCat("A ", type->tp_name));

  Ref payload = plain ? Ref() : CD_TRY(NewPayload(t, base, std::move(args)));
  // An ExceptionGroup may hold only Exceptions, and then its payload is one too.
  if (base == ExceptionGroupType() && IsSubtype(t, type, bridge::AsType(PyExc_Exception)) &&
      Py_IS_TYPE(payload.get(), base))
    return BadCall(t);
  if (type == base && payload && base != &PyODict_Type) return Force(t, payload);
  Ref instance = t.heap.New(Object::Kind::kInstance, type);
  if (payload) SetPayload(t, *AsObject(instance), std::move(payload));
  return instance;
}

Ref NewMade(Tracer& t, PyTypeObject* type, std::vector<Ref> parts) {
  Ref instance = t.heap.New(Object::Kind::kInstance, type);
  AsObject(instance)->maker = Own(bridge::AsObject(type));
  AsObject(instance)->parts = std::move(parts);
  return instance;
}

}  // namespace dynamo::tracer
