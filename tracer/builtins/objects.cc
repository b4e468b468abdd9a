// The methods of `object`, `type`, exceptions and generators.
#include "absl/strings/str_cat.h"
#include "tracer/builtins/registry.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/classes.h"
#include "tracer/model/containers.h"
#include "tracer/model/exception_groups.h"
#include "tracer/model/exceptions.h"
#include "tracer/model/fields.h"
#include "tracer/model/instances.h"
#include "tracer/model/iteration.h"
#include "tracer/model/numbers.h"
#include "tracer/model/operators.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

Ref NotImplemented(Tracer& /*t*/, PyObject* /*callee*/, Args& /*args*/) { return Own(Py_NotImplemented); }

Ref ObjectInit(Tracer& t, PyObject* callee, Args& args) {
  if (args.size() == 0) return BadCall(t);
  if (args.Are(1)) return None();
  // Extra arguments are allowed only if they were meant for an overridden `__new__`.
  PyTypeObject* type = TypeOf(t, args[0]);
  const bool inherits_init = RealConstant(CD_TRY(Force(t, CD_TRY(Lookup(t, type, CD_NAME("__init__")))))) == callee;
  return inherits_init && type->tp_new != PyBaseObject_Type.tp_new ? None() : BadCall(t);
}

Ref ObjectEq(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(2)) return BadCall(t);
  return CD_TRY(Is(t, args[0], args[1])) ? Bool(true) : Own(Py_NotImplemented);
}

Ref ObjectNe(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(2)) return BadCall(t);
  Ref equal = CD_TRY(CallSpecial(t, args[0], CD_NAME("__eq__"), {args[1]}));
  return TypeOf(t, equal) == Py_TYPE(Py_NotImplemented) ? equal : Bool(!CD_TRY(Truth(t, equal)));
}

// `id` and `object.__hash__`. The result is only good as a key, unless NumberOfAddress() can say what it is.
Ref Address(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(1)) return BadCall(t);
  Ref address = t.heap.New(Object::Kind::kAddress, &PyLong_Type);
  AsObject(address)->maker = Own(callee);
  AsObject(address)->parts = {CD_TRY(Force(t, args[0]))};
  return address;
}

Ref ObjectStr(Tracer& t, PyObject* /*callee*/, Args& args) { return args.Are(1) ? ToRepr(t, args[0]) : BadCall(t); }

// It shows the address, which the guards can read of an existing object.
Ref ObjectRepr(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(1)) return BadCall(t);
  const Ref self = CD_TRY(Force(t, args[0]));
  if (AsObject(self) == nullptr || !AsObject(self)->existed())
    return t.Break(Reason::kIdentity, "it takes the default `repr()` of a new one");
  return Computed(t, callee, {self}, "repr({})");
}

Ref ObjectFormat(Tracer& t, PyObject* /*callee*/, Args& args) {
  return args.Are(2) && !CD_TRY(Truth(t, args[1])) ? ToStr(t, args[0]) : BadCall(t);
}

Ref InitSubclass(Tracer& t, PyObject* /*callee*/, Args& args) { return args.Are(1) ? None() : BadCall(t); }

Ref TypeCall(Tracer& t, PyObject* /*callee*/, Args& args) {
  PyTypeObject* type = args.size() > 0 ? CD_TRY(AsClass(t, args.PopFront())) : nullptr;
  if (type == nullptr) return BadCall(t);
  if (type == &PyType_Type && args.Are(1)) return Constant(t, TypeOf(t, args[0]));
  if (const Model model = FindModel(bridge::AsObject(type))) return model(t, bridge::AsObject(type), args);
  if (IsImmutable(type) && PyExceptionClass_Check(type) && type != ExceptionGroupType()) {
    // OSError picks its subclass by looking at the error number.
    return (IsSubtype(t, type, bridge::AsType(PyExc_OSError)) ? Inspecting : Storing)(t, bridge::AsObject(type), args);
  }
  return Construct(t, type, std::move(args));
}

// The real list lacks any class that the trace has defined.
Ref Subclasses(Tracer& t, PyObject* callee, Args& args) {
  return t.class_written ? Unmodelled(t, callee) : Polled(t, callee, args);
}

Ref InstanceCheck(Tracer& t, PyObject* /*callee*/, Args& args) {
  PyTypeObject* type = args.Are(2) ? CD_TRY(AsClass(t, args[0])) : nullptr;
  return type != nullptr ? Bool(CD_TRY(IsRealInstance(t, args[1], type))) : BadCall(t);
}

template <bool kAbstract>
Ref SubclassCheck(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(2)) return BadCall(t);
  PyTypeObject* base = CD_TRY(AsClass(t, args[0]));
  PyTypeObject* derived = CD_TRY(AsClass(t, args[1]));
  if (derived == nullptr) return Raise(PyExc_TypeError, "issubclass() arg 1 must be a class");
  if (base == nullptr) return BadCall(t);
  const bool inherits = IsSubtype(t, derived, base);
  return Bool(kAbstract ? CD_TRY(IsVirtualSubclass(t, derived, base)) : inherits);
}

Ref AbstractInstanceCheck(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(2)) return BadCall(t);
  const Ref claimed = CD_TRY(GetAttr(t, args[1], CD_NAME("__class__")));
  const Ref actual = Constant(t, TypeOf(t, args[1]));
  return Bool(CD_TRY(IsSubclass(t, claimed, args[0])) ||
              (claimed.get() != actual.get() && CD_TRY(IsSubclass(t, actual, args[0]))));
}

Ref NamespaceInit(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (args.size() != 1) return BadCall(t);
  const Ref dict = CD_TRY(InstanceDict(t, CD_TRY(Force(t, args[0]))));
  for (const auto& [name, value] : args.keywords) CD_TRY(DictStore(t, dict, name, value));
  return None();
}

Ref ExceptionRepr(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(1) || !IsA(t, args[0], bridge::AsType(PyExc_BaseException))) return BadCall(t);
  const Ref arguments = CD_TRY(Ref::Steal(PyException_GetArgs(CD_TRY(Unwrap(t, args[0])).get())));
  const Ref name = CD_TRY(Ref::Steal(PyType_GetName(TypeOf(t, args[0]))));
  if (ItemsOf(arguments).size() == 1)
    return Native(t, PyUnicode_FromFormat("%U(%R)", name.get(), ItemsOf(arguments)[0]));
  return Native(t, PyUnicode_FromFormat("%U%R", name.get(), arguments.get()));
}

// Some versions of CPython have this, which shows the members as they are, in the kind of sequence that was given.
Ref GroupRepr(Tracer& t, PyObject* callee, Args& args) {
  if (PyDescr_TYPE(callee) != ExceptionGroupType()) return ExceptionRepr(t, callee, args);
  if (!args.Are(1) || !IsA(t, args[0], ExceptionGroupType())) return BadCall(t);
  const Ref given = CD_TRY(Ref::Steal(PyException_GetArgs(CD_TRY(Unwrap(t, args[0])).get())));
  const PyTypeObject* kind = ItemsOf(given).size() == 2 ? TypeOf(t, ItemsOf(given)[1]) : nullptr;
  if (kind != &PyList_Type && kind != &PyTuple_Type) return Unmodelled(t, callee);
  std::vector<Ref> members = CD_TRY(Collect(t, CD_TRY(GetAttr(t, args[0], CD_NAME("exceptions")))));
  for (Ref& member : members) member = CD_TRY(Force(t, member));
  const Ref shown = CD_TRY(kind == &PyList_Type ? NewList(members) : bridge::NewTuple(members));
  const Ref name = CD_TRY(Ref::Steal(PyType_GetName(TypeOf(t, args[0]))));
  const Ref message = CD_TRY(GetAttr(t, args[0], CD_NAME("message")));
  return Native(t, PyUnicode_FromFormat("%U(%R, %R)", name.get(), message.get(), shown.get()));
}

Ref WithTraceback(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(2)) return BadCall(t);
  CD_TRY(SetAttr(t, args[0], CD_NAME("__traceback__"), args[1]));
  return Own(args[0]);
}

Ref AddNote(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(2) || !IsA(t, args[1], &PyUnicode_Type)) return BadCall(t);
  if (!CD_TRY(FindAttr(t, args[0], CD_NAME("__notes__")))) {
    CD_TRY(SetAttr(t, args[0], CD_NAME("__notes__"), CD_TRY(Ref::Steal(PyList_New(0)))));
  }
  return Call(t, CD_TRY(GetAttr(t, CD_TRY(GetAttr(t, args[0], CD_NAME("__notes__"))), CD_NAME("append"))), {args[1]});
}

Ref GroupDerive(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(2)) return BadCall(t);
  return Force(t, CD_TRY(NewGroupPayload(t, CD_TRY(GetAttr(t, args[0], CD_NAME("message"))), args[1])));
}

template <bool kWithRest>
Ref GroupSplit(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(2)) return BadCall(t);
  const SplitGroup parts = CD_TRY(Split(t, args[0], args[1]));
  return kWithRest ? bridge::NewTuple({parts.match.get(), parts.rest.get()}) : parts.match;
}

// Runs a method of SimpleNamespace on real ones with the same attributes.
Ref OnNamespaceCopies(Tracer& t, PyObject* callee, Args& args) {
  PyTypeObject* type = PyDescr_TYPE(callee);
  for (Ref& argument : args.positional) {
    if (!IsA(t, argument, type)) return Own(Py_NotImplemented);
    if (TypeOf(t, argument) != type) return Unmodelled(t, callee);
    const Ref attributes = CD_TRY(Unwrap(t, CD_TRY(GetAttr(t, argument, CD_NAME("__dict__")))));
    argument = CD_TRY(Ref::Steal(PyObject_VectorcallDict(bridge::AsObject(type), nullptr, 0, attributes.get())));
  }
  return CallNatively(t, callee, args);
}

Ref CurrentException(Tracer& t, PyObject* /*callee*/, Args& args) { return args.Are(0) ? Handled(t) : BadCall(t); }

Ref ExceptionInfo(Tracer& t, PyObject* callee, Args& args) {
  const Ref exception = CD_TRY(CurrentException(t, callee, args));
  if (exception.get() == Py_None) return bridge::NewTuple({Py_None, Py_None, Py_None});
  return bridge::NewTuple({Constant(t, TypeOf(t, exception)).get(), exception.get(), NewTraceback(t).get()});
}

// The generator that a method is called on, which must be one that the trace made.
Ref TracedGenerator(Tracer& t, const Args& args, size_t least, size_t most) {
  if (!args.Are(least, most)) return BadCall(t);
  Ref generator = CD_TRY(Force(t, args[0]));
  return AsObject(generator, Object::Kind::kGenerator) != nullptr
             ? generator
             : t.Break(Reason::kOutsideIterator, Describe(t, generator));
}

Ref Yielded(Tracer& t, Resumption next) { return next.finished ? RaiseStop(t, next.value) : std::move(next.value); }

Ref GeneratorSend(Tracer& t, PyObject* /*callee*/, Args& args) {
  const Ref generator = CD_TRY(TracedGenerator(t, args, 1, 2));
  return Yielded(t, CD_TRY(Send(t, generator, args.size() == 2 ? args[1] : Value(Py_None))));
}

Ref GeneratorThrow(Tracer& t, PyObject* /*callee*/, Args& args) {
  const Ref generator = CD_TRY(TracedGenerator(t, args, 2, bridge::kPythonMinor == 11 ? 4 : 2));
  if (args.size() == 2) return Yielded(t, CD_TRY(Throw(t, generator, CD_TRY(Instantiate(t, args[1])))));
  // A class, its instance and a traceback, as `contextlib` passes them until that is deprecated.
  PyTypeObject* type = CD_TRY(AsClass(t, args[1]));
  if (type == nullptr || !IsA(t, args[2], type)) return BadCall(t);
  return Yielded(t, CD_TRY(Throw(t, generator, CD_TRY(Instantiate(t, args[2])))));
}

Ref GeneratorClose(Tracer& t, PyObject* /*callee*/, Args& args) {
  return Close(t, CD_TRY(TracedGenerator(t, args, 1, 1)));
}

}  // namespace

void AddObjectModels(Registry& registry) {
  const auto add = [&registry](std::string_view names, Model model) { registry.Add("builtins", names, model); };
  add("object.__lt__ object.__le__ object.__gt__ object.__ge__ object.__subclasshook__", NotImplemented);
  add("object.__init__", ObjectInit);
  add("object.__eq__", ObjectEq);
  add("object.__ne__", ObjectNe);
  add("id object.__hash__", Address);
  add("object.__str__", ObjectStr);
  add("object.__repr__", ObjectRepr);
  add("type.__subclasses__", Subclasses);
  add("object.__format__", ObjectFormat);
  add("object.__init_subclass__", InitSubclass);
  add("type.__call__", TypeCall);
  add("type.__instancecheck__", InstanceCheck);
  add("type.__subclasscheck__", SubclassCheck<false>);
  add("BaseException.__repr__", ExceptionRepr);
  add("BaseExceptionGroup.__repr__", GroupRepr);
  add("BaseException.with_traceback", WithTraceback);
  add("BaseException.add_note", AddNote);
  add("BaseExceptionGroup.derive", GroupDerive);
  add("BaseExceptionGroup.split", GroupSplit<true>);
  add("BaseExceptionGroup.subgroup", GroupSplit<false>);
  registry.Add("types", "SimpleNamespace.__eq__ SimpleNamespace.__ne__ SimpleNamespace.__repr__", OnNamespaceCopies);
  registry.Add("_abc", "_abc_instancecheck", AbstractInstanceCheck);
  registry.Add("_abc", "_abc_subclasscheck", SubclassCheck<true>);
  registry.Add("sys", "exception", CurrentException);
  registry.Add("sys", "exc_info", ExceptionInfo);
  registry.Add("types", "SimpleNamespace.__init__", NamespaceInit);
  registry.Add("types", "GeneratorType.send GeneratorType.__next__ CoroutineType.send", GeneratorSend);
  registry.Add("types", "GeneratorType.throw CoroutineType.throw", GeneratorThrow);
  registry.Add("types", "GeneratorType.close CoroutineType.close", GeneratorClose);
}

}  // namespace dynamo::tracer
