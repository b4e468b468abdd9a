// `weakref.ref`, on which the module's dicts and sets are built.
#include "tracer/builtins/registry.h"
#include "tracer/model/calls.h"
#include "tracer/model/instances.h"
#include "tracer/model/numbers.h"
#include "tracer/model/operators.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

Ref NewReference(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(1, 2) || PyType_SUPPORTS_WEAKREFS(TypeOf(t, args[0])) == 0) return BadCall(t);
  const Ref referent = args.positional[0] = CD_TRY(Force(t, args[0]));
  Object* object = AsObject(referent);
  const bool has_callback = args.size() == 2 && !IsNone(t, args[1]);
  if (object == nullptr || (has_callback && !object->existed()))
    return t.Break(Reason::kFinalizer, "A weakly referenced object");
  if (!has_callback && object->weak_reference) return object->weak_reference;  // CPython shares plain references.
  Ref reference = NewMade(t, bridge::AsType(callee), args.positional);
  if (!has_callback) object->weak_reference = reference;
  return reference;
}

// Whether the traced program still holds an object that it made. Objects are counted as the real ones would be, but
// for the tracer's own references: that of the weak reference, and those of the heap's tables.
bool IsHeld(Tracer& t, const Object& object) {
  const auto in_tables = [&t](const Ref& raw) {
    return static_cast<int>(raw && t.heap.OriginOf(raw.get()) != nullptr);
  };
  const int own =
      1 + in_tables(object.payload) + in_tables(object.dict) + static_cast<int>(object.kind != Object::Kind::kInstance);
  return std::cmp_greater(object.header.ob_refcnt, own);
}

Ref Dereference(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(1) || !IsA(t, args[0], &_PyWeakref_RefType)) return BadCall(t);
  const Ref self = CD_TRY(Force(t, args[0]));
  const Object& reference = *AsObject(self);
  if (reference.existed())
    return Computed(t, bridge::LookupInType(&_PyWeakref_RefType, CD_NAME("__call__")), {self}, "{}()");
  const Object& referent = *AsObject(reference.parts[0]);
  if (referent.existed() || IsHeld(t, referent)) return reference.parts[0];
  // A tensor may live on as the base of a view.
  return referent.kind == Object::Kind::kInstance ? None() : t.Break(Reason::kFinalizer, "A weakly referenced object");
}

Ref LiveReferent(Tracer& t, Value reference) {
  Args args = {reference};
  Ref referent = CD_TRY(Dereference(t, nullptr, args));
  return IsNone(t, referent) ? t.Break(Reason::kUnsupportedConstruct, "a dead weak reference as a key") : referent;
}

Ref HashReference(Tracer& t, PyObject* /*callee*/, Args& args) {
  return args.Are(1) ? bridge::NewInt(CD_TRY(Hash(t, CD_TRY(LiveReferent(t, args[0]))))) : BadCall(t);
}

template <int kComparison>
Ref CompareReferences(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(2) || !IsA(t, args[1], &_PyWeakref_RefType)) return Own(Py_NotImplemented);
  const Ref left = CD_TRY(LiveReferent(t, args[0]));
  return Compare(t, kComparison, left, CD_TRY(LiveReferent(t, args[1])));
}

}  // namespace

void AddWeakReferenceModels(Registry& registry) {
  registry.Add("weakref", "ref", NewReference);
  registry.Add("weakref", "ref.__call__", Dereference);
  registry.Add("weakref", "ref.__hash__", HashReference);
  registry.Add("weakref", "ref.__eq__", CompareReferences<Py_EQ>);
  registry.Add("weakref", "ref.__ne__", CompareReferences<Py_NE>);
}

}  // namespace dynamo::tracer
