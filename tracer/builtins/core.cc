// The functions of the `builtins` module, and its number and string types.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tracer/builtins/registry.h"
#include "tracer/builtins/torch.h"
#include "tracer/code.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/classes.h"
#include "tracer/model/containers.h"
#include "tracer/model/exceptions.h"
#include "tracer/model/fields.h"
#include "tracer/model/iteration.h"
#include "tracer/model/numbers.h"
#include "tracer/model/operators.h"
#include "tracer/model/shapes.h"
#include "tracer/model/sizes.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

template <Ref (*kModel)(Tracer&, Value)>
Ref OfOne(Tracer& t, PyObject* /*callee*/, Args& args) {
  return args.Are(1) ? kModel(t, args[0]) : BadCall(t);
}

template <Maybe<bool> (*kModel)(Tracer&, Value, Value)>
Ref TestOfTwo(Tracer& t, PyObject* /*callee*/, Args& args) {
  return args.Are(2) ? Bool(CD_TRY(kModel(t, args[0], args[1]))) : BadCall(t);
}

// A type such as `int`, which converts one Object through `kModel` and anything else by itself.
template <Ref (*kModel)(Tracer&, Value)>
Ref Converting(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(1)) return Concretely(t, callee, args);
  if (IsVarying(t, args[0])) return Numerically(t, callee, args);
  if (Ref number = kModel == ToInt || kModel == ToFloat ? CD_TRY(NumberInTensor(t, callee, args)) : Ref())
    return number;
  return AsObject(CD_TRY(Force(t, args[0]))) != nullptr ? kModel(t, args[0]) : Inspecting(t, callee, args);
}

Ref ToBool(Tracer& t, Value value) { return Bool(CD_TRY(Truth(t, value))); }

Ref AttributeName(Tracer& t, Value name) { return IsA(t, name, &PyUnicode_Type) ? Unwrap(t, name) : BadCall(t); }

Ref GetAttrModel(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(2, 3)) return BadCall(t);
  const Ref name = CD_TRY(AttributeName(t, args[1]));
  if (args.size() == 2) return GetAttr(t, args[0], name.get());
  Ref found = CD_TRY(FindAttr(t, args[0], name.get()));
  return found ? found : Own(args[2]);
}

Maybe<bool> HasAttr(Tracer& t, Value owner, Value name) {
  return static_cast<bool>(CD_TRY(FindAttr(t, owner, CD_TRY(AttributeName(t, name)).get())));
}

template <size_t kArguments>
Ref SetAttrModel(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(kArguments)) return BadCall(t);
  CD_TRY(SetAttr(t, args[0], CD_TRY(AttributeName(t, args[1])).get(), kArguments == 3 ? args[2] : nullptr));
  return None();
}

Ref Callable(Tracer& t, Value value) {
  return Bool(static_cast<bool>(CD_TRY(Lookup(t, TypeOf(t, value), CD_NAME("__call__")))));
}

Ref HashOf(Tracer& t, Value value) {
  t.address_hashed = false;
  const Py_hash_t hash = CD_TRY(Hash(t, value));
  return t.address_hashed ? t.Break(Reason::kIdentity, "it takes the `hash()` of one") : bridge::NewInt(hash);
}

Ref IterModel(Tracer& t, PyObject* callee, Args& args) {
  return args.Are(1) ? Iterate(t, args[0]) : Storing(t, callee, args);
}

Ref NextModel(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(1, 2)) return BadCall(t);
  const Ref iterator = CD_TRY(Force(t, args[0]));
  if (args.size() == 1 && AsObject(iterator) != nullptr && !AsObject(iterator)->existed()) {
    if (Ref item = CD_TRY(CallSpecial(t, iterator, CD_NAME("__next__"))))
      return item;  // Its StopIteration has a value.
  }
  if (Ref item = CD_TRY(Next(t, iterator))) return item;
  return args.size() == 2 ? Own(args[1]) : RaiseStop(t, Py_None);
}

// A builtin that calls one special method, which C code would look for on the wrong type.
Ref ThroughMethod(Tracer& t, PyObject* callee, Args& args, PyObject* name) {
  if (args.Are(1, 2) && AsObject(CD_TRY(Force(t, args[0]))) != nullptr) {
    Args rest = args;
    const Ref self = rest.PopFront();
    Ref result = CD_TRY(CallSpecial(t, self, name, std::move(rest)));
    if (result && TypeOf(t, result) != Py_TYPE(Py_NotImplemented)) return result;
    if (result) args.positional[0] = CD_TRY(Unwrap(t, self));  // The other operand's turn.
  }
  return Inspecting(t, callee, args);
}

Ref Reversed(Tracer& t, PyObject* callee, Args& args) {
  if (args.Are(1) && !CD_TRY(Lookup(t, TypeOf(t, args[0]), CD_NAME("__getitem__"))) &&
      !CD_TRY(Lookup(t, TypeOf(t, args[0]), CD_NAME("__reversed__")))) {
    return BadCall(t);
  }
  return ThroughMethod(t, callee, args, CD_NAME("__reversed__"));
}

Ref Round(Tracer& t, PyObject* callee, Args& args) {
  if (args.Are(2) && IsNone(t, args[1])) args.positional.pop_back();
  return AreVaryingNumbers(t, args) ? Numerically(t, callee, args)
                                    : ThroughMethod(t, callee, args, CD_NAME("__round__"));
}

// `math.floor` and its like.
Ref Rounding(Tracer& t, PyObject* callee, Args& args) {
  const std::string name = absl::StrCat("__", reinterpret_cast<PyCFunctionObject*>(callee)->m_ml->ml_name, "__");
  return AreVaryingNumbers(t, args) ? Numerically(t, callee, args)
                                    : ThroughMethod(t, callee, args, bridge::Intern(name.c_str()));
}

Ref FormatModel(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(1, 2) || (args.size() == 2 && !IsA(t, args[1], &PyUnicode_Type))) return BadCall(t);
  return Format(t, args[0], args.size() == 2 ? CD_TRY(Unwrap(t, args[1])) : Own(CD_NAME("")));
}

Ref DivMod(Tracer& t, PyObject* callee, Args& args) {
  const Ref reflected =
      args.Are(2) && !IsVarying(t, args[1]) ? CD_TRY(Lookup(t, TypeOf(t, args[1]), CD_NAME("__rdivmod__"))) : Ref();
  if (reflected && TypeOf(t, reflected) == &PyWrapperDescr_Type) args.positional[1] = CD_TRY(Unwrap(t, args[1]));
  return AreVaryingNumbers(t, args) ? Numerically(t, callee, args)
                                    : ThroughMethod(t, callee, args, CD_NAME("__divmod__"));
}

PyObject* ForceItem(PyObject* /*self*/, PyObject* item) {
  const Object* lazy = AsObject(item, Object::Kind::kLazy);
  return lazy != nullptr && lazy->tracer != nullptr && !lazy->size ? Force(*lazy->tracer, item).release()
                                                                   : Py_NewRef(item);
}

PyObject* SumArguments(PyObject* /*self*/, PyObject* numbers) {
  static PyObject* const sum = bridge::Import("builtins", "sum").release();
  return PyObject_CallOneArg(sum, numbers);
}

// CPython adds exact floats with compensation, so it must see them as floats.
Ref Sum(Tracer& t, PyObject* callee, Args& args) {
  if (args.size() == 0) return BadCall(t);
  if (args.Are(1) && (TypeOf(t, args[0]) == &PyList_Type || TypeOf(t, args[0]) == &PyTuple_Type)) {
    Args numbers;
    numbers.positional = CD_TRY(Collect(t, args[0]));
    const auto is_int = [&t](const Ref& number) { return TypeOf(t, number) == &PyLong_Type; };
    if (std::ranges::any_of(numbers.positional, IsSymbolic) && std::ranges::all_of(numbers.positional, is_int)) {
      return Inspecting(t, callee, args);
    }
    if (Ref total = AreVaryingNumbers(t, numbers)
                        ? Computed(t, CFunction<"sum_arguments", SumArguments>(), numbers, "sum({}, ...)")
                        : Ref())
      return total;
  }
  const Ref iterator = CD_TRY(Iterate(t, args[0]));
  args.positional[0] = CD_TRY(
      bridge::Call(bridge::AsObject(&PyMap_Type), {CFunction<"force_item", ForceItem, METH_O>(), iterator.get()}));
  return Inspecting(t, callee, args);
}

Ref Breakpoint(Tracer& t, PyObject* /*callee*/, Args& /*args*/) { return t.Break(Reason::kDebugger); }

Ref Super(Tracer& t, PyObject* callee, Args& args) {
  if (args.Are(2)) return NewSuper(t, args[0], args[1]);
  const Frame& frame = *t.frames.back();
  if (!args.Are(0) || frame.code->code.info.arg_count == 0 || !frame.slots[0]) return Unmodelled(t, callee);
  const Ref self = frame.code->slots[0].is_cell ? CD_TRY(ReadCell(t, frame.slots[0], nullptr)) : frame.slots[0];
  for (size_t i = 0; self && i < frame.slots.size(); ++i) {
    if (!frame.code->slots[i].is_free || frame.code->slots[i].name != "__class__") continue;
    if (const Ref type = CD_TRY(ReadCell(t, frame.slots[i], "__class__"))) return NewSuper(t, type, self);
  }
  return t.Break(Reason::kRaises, "RuntimeError");
}

}  // namespace

void AddCoreModels(Registry& registry) {
  const auto add = [&registry](std::string_view names, Model model) { registry.Add("builtins", names, model); };
  add("isinstance", TestOfTwo<IsInstance>);
  add("issubclass", TestOfTwo<IsSubclass>);
  add("getattr", GetAttrModel);
  add("hasattr", TestOfTwo<HasAttr>);
  add("setattr", SetAttrModel<3>);
  add("delattr", SetAttrModel<2>);
  add("callable", OfOne<Callable>);
  add("len", OfOne<Length>);
  add("hash", OfOne<HashOf>);
  add("repr", OfOne<ToRepr>);
  add("iter", IterModel);
  add("next", NextModel);
  add("reversed", Reversed);
  add("round", Round);
  add("format", FormatModel);
  registry.Add("math", "ceil floor trunc", Rounding);
  registry.Add("types", "NoneType", Storing);
  add("divmod", DivMod);
  add("sum", Sum);

  add("breakpoint", Breakpoint);
  registry.AddUnimported("/pdb.py", "set_trace", Breakpoint);
  registry.AddUnimported("/pdb.py", "Pdb.set_trace", Breakpoint);
  registry.AddUnimported("/bdb.py", "Bdb.set_trace", Breakpoint);

  add("super", Super);
  add("bool", Converting<ToBool>);
  add("int", Converting<ToInt>);
  add("float", Converting<ToFloat>);
  add("str", Converting<ToStr>);
  add("abs pow", Numerically);
  add("min max", ExtremeModel);
  add("all any ascii bin chr hex oct ord sorted enumerate zip map filter range", Inspecting);
  registry.Add(bridge::Import("builtins", "str.maketrans").get(), Concretely);
  add("complex bytes bytearray int.from_bytes float.fromhex", Concretely);
  add("slice", Storing);
  registry.Add("operator", "is_", TestOfTwo<Is>);
  registry.Add("operator", "is_not", [](Tracer& t, PyObject*, Args& args) -> Ref {
    return args.Are(2) ? Bool(!CD_TRY(Is(t, args[0], args[1]))) : BadCall(t);
  });
}

}  // namespace dynamo::tracer
