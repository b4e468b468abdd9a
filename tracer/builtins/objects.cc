// The methods of `object`, `type`, exceptions and generators.
#include "absl/strings/str_cat.h"
#include "tracer/builtins/registry.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/classes.h"
#include "tracer/model/containers.h"
#include "tracer/model/exceptions.h"
#include "tracer/model/fields.h"
#include "tracer/model/instances.h"
#include "tracer/model/iteration.h"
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
  return equal.get() == Py_NotImplemented ? equal : Bool(!CD_TRY(Truth(t, equal)));
}

Ref ObjectHash(Tracer& t, PyObject* /*callee*/, Args& args) {
  static PyObject* const id = bridge::Import("builtins", "id").release();
  return Call(t, Constant(t, id), std::move(args));  // Hash() knows what to do with an address.
}

Ref ObjectStr(Tracer& t, PyObject* /*callee*/, Args& args) { return args.Are(1) ? ToRepr(t, args[0]) : BadCall(t); }

Ref ObjectFormat(Tracer& t, PyObject* /*callee*/, Args& args) {
  return args.Are(2) && !CD_TRY(Truth(t, args[1])) ? ToStr(t, args[0]) : BadCall(t);
}

Ref InitSubclass(Tracer& t, PyObject* /*callee*/, Args& args) { return args.Are(1) ? None() : BadCall(t); }

Ref TypeCall(Tracer& t, PyObject* callee, Args& args) {
  PyTypeObject* type = args.size() > 0 ? CD_TRY(AsClass(t, args.PopFront())) : nullptr;
  if (type == nullptr) return BadCall(t);
  if (type == &PyType_Type && args.Are(1)) return Constant(t, TypeOf(t, args[0]));
  if (const Model model = FindModel(bridge::AsObject(type))) return model(t, bridge::AsObject(type), args);
  if (IsImmutable(type) && PyExceptionClass_Check(type)) {
    const bool is_group = PyType_IsSubtype(type, bridge::AsType(PyExc_BaseExceptionGroup)) != 0;
    return is_group ? Unmodelled(t, callee) : Storing(t, bridge::AsObject(type), args);
  }
  return Construct(t, type, std::move(args));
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
  return Bool(IsSubtype(t, derived, base) || (kAbstract && CD_TRY(IsVirtualSubclass(t, derived, base))));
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

Ref CurrentException(Tracer& t, PyObject* /*callee*/, Args& args) { return args.Are(0) ? Handled(t) : BadCall(t); }

Ref ExceptionInfo(Tracer& t, PyObject* callee, Args& args) {
  const Ref exception = CD_TRY(CurrentException(t, callee, args));
  if (exception.get() == Py_None) return bridge::NewTuple({Py_None, Py_None, Py_None});
  return bridge::NewTuple({Constant(t, TypeOf(t, exception)).get(), exception.get(), NewTraceback(t).get()});
}

// The generator that a method is called on, which must be one that the trace made.
Ref TracedGenerator(Tracer& t, const Args& args, size_t least, size_t most) {
  if (!args.Are(least, most) || TypeOf(t, args[0]) != &PyGen_Type) return BadCall(t);
  Ref generator = CD_TRY(Force(t, args[0]));
  return AsObject(generator, Object::Kind::kGenerator) != nullptr
             ? generator
             : t.Break(Reason::kOutsideIterator, Describe(t, generator));
}

Ref Yielded(Resumption next) { return next.finished ? RaiseStop(next.value) : std::move(next.value); }

Ref GeneratorSend(Tracer& t, PyObject* /*callee*/, Args& args) {
  const Ref generator = CD_TRY(TracedGenerator(t, args, 1, 2));
  return Yielded(CD_TRY(Send(t, generator, args.size() == 2 ? args[1] : Value(Py_None))));
}

Ref GeneratorThrow(Tracer& t, PyObject* /*callee*/, Args& args) {
  const Ref generator = CD_TRY(TracedGenerator(t, args, 2, 2));
  return Yielded(CD_TRY(Throw(t, generator, CD_TRY(Instantiate(t, args[1])))));
}

Ref GeneratorClose(Tracer& t, PyObject* /*callee*/, Args& args) {
  CD_TRY(Close(t, CD_TRY(TracedGenerator(t, args, 1, 1))));
  return None();
}

}  // namespace

void AddObjectModels(Registry& registry) {
  const auto add = [&registry](std::string_view names, Model model) { registry.Add("builtins", names, model); };
  add("object.__lt__ object.__le__ object.__gt__ object.__ge__ object.__subclasshook__", NotImplemented);
  add("object.__init__", ObjectInit);
  add("object.__eq__", ObjectEq);
  add("object.__ne__", ObjectNe);
  add("object.__hash__", ObjectHash);
  add("object.__str__", ObjectStr);
  add("object.__format__", ObjectFormat);
  add("object.__init_subclass__", InitSubclass);
  add("type.__call__", TypeCall);
  add("type.__instancecheck__", InstanceCheck);
  add("type.__subclasscheck__", SubclassCheck<false>);
  add("BaseException.__repr__", ExceptionRepr);
  add("BaseException.with_traceback", WithTraceback);
  add("BaseException.add_note", AddNote);
  registry.Add("_abc", "_abc_instancecheck", AbstractInstanceCheck);
  registry.Add("_abc", "_abc_subclasscheck", SubclassCheck<true>);
  registry.Add("sys", "exception", CurrentException);
  registry.Add("sys", "exc_info", ExceptionInfo);
  registry.Add("types", "SimpleNamespace.__init__", NamespaceInit);
  registry.Add("types", "GeneratorType.send GeneratorType.__next__", GeneratorSend);
  registry.Add("types", "GeneratorType.throw", GeneratorThrow);
  registry.Add("types", "GeneratorType.close", GeneratorClose);
}

}  // namespace dynamo::tracer
