// The `__reduce__` protocol, through which `copy` works.
#include "tracer/builtins/registry.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/fields.h"
#include "tracer/model/instances.h"
#include "tracer/model/iteration.h"
#include "tracer/model/library_types.h"
#include "tracer/model/operators.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

// The values of the `__slots__` that are set, as a dict.
Ref SlotValues(Tracer& t, Value self) {
  Ref values = CD_TRY(Ref::Steal(PyDict_New()));
  for (PyObject* base : ItemsOf(ResolutionOrder(t, TypeOf(t, self)))) {
    if (IsImmutable(bridge::AsType(base))) continue;
    PyObject* name = nullptr;
    PyObject* member = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(bridge::TypeDict(bridge::AsType(base)), &at, &name, &member) != 0;) {
      if (!Py_IS_TYPE(member, &PyMemberDescr_Type)) continue;
      if (const Ref value = CD_TRY(FindAttr(t, self, name))) CD_TRY(DictStore(t, values, name, value));
    }
  }
  return values;
}

Ref GetState(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(1)) return BadCall(t);
  const Ref self = CD_TRY(Force(t, args[0]));
  Ref state = CD_TRY(InstanceDict(t, self));
  state = state && CD_TRY(Truth(t, state)) ? CD_TRY(Native(t, PyDict_Copy(CD_TRY(Unwrap(t, state)).get()))) : None();
  const Ref slots = CD_TRY(SlotValues(t, self));
  return PyDict_GET_SIZE(slots.get()) == 0 ? state : bridge::NewTuple({state.get(), slots.get()});
}

Ref StateOf(Tracer& t, Value self) { return Call(t, CD_TRY(GetAttr(t, self, CD_NAME("__getstate__"))), {}); }

Ref ReduceEx(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(2)) return BadCall(t);
  const Ref self = CD_TRY(Force(t, args[0]));
  PyTypeObject* type = TypeOf(t, self);
  const Ref reduce = CD_TRY(Force(t, CD_TRY(Lookup(t, type, CD_NAME("__reduce__")))));
  if (RealConstant(reduce) != CD_FIELD(&PyBaseObject_Type, "__reduce__")) return CallMethod(t, reduce, self, {});
  const PyTypeObject* base = AllocatingBase(type);
  if (PyLong_AsLong(CD_TRY(Index(t, args[1])).get()) < 2 || (base != &PyBaseObject_Type && base != PayloadType(type)) ||
      CD_TRY(Lookup(t, type, CD_NAME("__getnewargs_ex__")))) {
    return Unmodelled(t, callee);
  }
  const Ref extra = CD_TRY(CallSpecial(t, self, CD_NAME("__getnewargs__")));
  std::vector<Ref> arguments = extra ? CD_TRY(Collect(t, extra)) : std::vector<Ref>();
  arguments.insert(arguments.begin(), Constant(t, type));
  const Ref state = CD_TRY(StateOf(t, self));
  const Ref items = IsSubtype(t, type, &PyList_Type) ? CD_TRY(Iterate(t, self)) : None();
  const Ref pairs = IsSubtype(t, type, &PyDict_Type)
                        ? CD_TRY(Iterate(t, CD_TRY(Call(t, CD_TRY(GetAttr(t, self, CD_NAME("items"))), {}))))
                        : None();
  const Ref make = Known(t, CD_TRY(bridge::Import("copyreg", "__newobj__")).get());
  return bridge::NewTuple(
      {make.get(), CD_TRY(bridge::NewTuple(arguments)).get(), state.get(), items.get(), pairs.get()});
}

// The payload's recipe, with the class and the attributes of the instance.
Ref ReduceContainer(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(1) || !IsA(t, args[0], PyDescr_TYPE(callee))) return BadCall(t);
  const Ref self = CD_TRY(Force(t, args[0]));
  std::vector<Ref> recipe = CD_TRY(Collect(t, CD_TRY(CallNatively(t, callee, {CD_TRY(Unwrap(t, self))}))));
  recipe[0] = Constant(t, TypeOf(t, self));
  recipe.resize(std::max<size_t>(recipe.size(), 3), None());
  if (AsObject(self) != nullptr && PyDescr_TYPE(callee) != Types().defaultdict) recipe[2] = CD_TRY(StateOf(t, self));
  return bridge::NewTuple(recipe);
}

Ref ReduceNamespace(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(1)) return BadCall(t);
  const Ref dict = CD_TRY(GetAttr(t, args[0], CD_NAME("__dict__")));
  return bridge::NewTuple({Constant(t, TypeOf(t, args[0])).get(), CD_TRY(bridge::NewTuple({})).get(), dict.get()});
}

}  // namespace

void AddPicklingModels(Registry& registry) {
  registry.Add("builtins", "object.__getstate__", GetState);
  registry.Add("builtins", "object.__reduce_ex__", ReduceEx);
  registry.Add("builtins", "set.__reduce__ frozenset.__reduce__ BaseException.__reduce__", ReduceContainer);
  registry.Add("collections", "OrderedDict.__reduce__ defaultdict.__reduce__ deque.__reduce__", ReduceContainer);
  registry.Add("types", "SimpleNamespace.__reduce__", ReduceNamespace);
}

}  // namespace dynamo::tracer
