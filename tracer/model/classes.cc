#include "tracer/model/classes.h"

#include "tracer/conditions.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/library_types.h"
#include "tracer/model/operators.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

Maybe<bool> Classify(Tracer& t, Value value, Value classes, PyObject* method) {
  Ref forced = CD_TRY(Force(t, classes));
  if (TypeOf(t, forced) == Types().union_type)
    forced = CD_TRY(Force(t, CD_TRY(GetAttr(t, forced, CD_NAME("__args__")))));
  if (PyTuple_Check(forced.get())) {
    const Nesting nesting = CD_TRY(Nesting::Enter(t));
    for (PyObject* item : ItemsOf(forced)) {
      if (CD_TRY(Classify(t, value, item, method))) return true;
    }
    return false;
  }
  if (method == CD_NAME("__instancecheck__") && RealConstant(forced) == bridge::AsObject(TypeOf(t, value))) return true;
  const Ref verdict = CD_TRY(CallSpecial(t, forced, method, {value}));
  return verdict ? Truth(t, verdict) : BadCall(t);
}

}  // namespace

Maybe<bool> IsInstance(Tracer& t, Value value, Value classes) {
  return Classify(t, value, classes, CD_NAME("__instancecheck__"));
}

Maybe<bool> IsSubclass(Tracer& t, Value derived, Value classes) {
  return Classify(t, derived, classes, CD_NAME("__subclasscheck__"));
}

Maybe<bool> IsRealInstance(Tracer& t, Value value, PyTypeObject* type) {
  if (IsA(t, value, type)) return true;
  // A mock or a proxy may claim another class.
  const Ref descriptor = CD_TRY(Lookup(t, TypeOf(t, value), CD_NAME("__class__")));
  const Ref lookup = CD_TRY(Lookup(t, TypeOf(t, value), CD_NAME("__getattribute__")));
  if (TypeOf(t, descriptor) == &PyGetSetDescr_Type && TypeOf(t, lookup) == &PyWrapperDescr_Type) return false;
  const Ref claimed = CD_TRY(FindAttr(t, value, CD_NAME("__class__")));
  PyTypeObject* claimed_type = claimed ? CD_TRY(AsClass(t, claimed)) : nullptr;
  return claimed_type != nullptr && IsSubtype(t, claimed_type, type);
}

Maybe<bool> IsVirtualSubclass(Tracer& t, PyTypeObject* derived, PyTypeObject* base) {
  const Ref subclass = Own(bridge::AsObject(derived));
  const Ref abstract = Own(bridge::AsObject(base));
  static PyObject* const check = bridge::Import("_abc", "_abc_subclasscheck").release();
  const Ref verdict = bridge::Call(check, {abstract.get(), subclass.get()});
  if (!verdict) return t.Break(Reason::kRaises, bridge::TakeExceptionText());
  if (verdict.get() == Py_True) return true;  // ABCMeta remembers a yes for good.

  ExpectNotSubclass(t.guards, subclass.get(), abstract.get());
  return false;
}

}  // namespace dynamo::tracer
