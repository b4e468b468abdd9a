// Classes that the trace defines. Each is a real but hollow class: its dict holds placeholders, which give it the right
// slots, and its true attributes are held-back writes like those to any other class. It has no source, so it is made
// afresh on each call if it escapes.
#include <algorithm>

#include "bridge/python/frame_hook.h"
#include "tracer/builtins/registry.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/fields.h"
#include "tracer/model/functions.h"
#include "tracer/model/iteration.h"
#include "tracer/model/operators.h"
#include "tracer/model/values.h"
#include "tracer/opcodes/interpreter.h"

namespace dynamo::tracer {
namespace {

// Makes `type.__new__` skip the bases' `__init_subclass__`, which is traced instead.
class CallSkipper final : public bridge::FrameHandler {
  PyObject* Evaluate(bridge::PendingFrame frame) override {
    if (PyUnicode_CompareWithASCIIString(frame.code()->co_name, "__del__") == 0)
      return frame.Run();  // The collector's.
    frame.Discard();
    Py_RETURN_NONE;
  }
};

// Takes a metaclass, a name, the bases and the placeholders.
PyObject* MakeHollowClass(PyObject* /*self*/, PyObject* parts) {
  const Ref arguments = bridge::NewTuple(ItemsOf(parts).subspan(1));
  Ref made;
  if (arguments) {
    CallSkipper skipper;
    const bridge::FrameHookScope scope(&skipper);
    made = Ref::Steal(PyType_Type.tp_new(bridge::AsType(ItemsOf(parts)[0]), arguments.get(), nullptr));
  }
  const Ref abstract = made ? bridge::Import("abc", "ABCMeta") : Ref();
  if (!abstract) return nullptr;
  const bool is_abstract = PyObject_TypeCheck(made.get(), bridge::AsType(abstract.get())) != 0;
  return !is_abstract || bridge::Call(bridge::Import("_abc", "_abc_init").get(), {made.get()}) ? made.release()
                                                                                               : nullptr;
}

PyObject* Placeholder(bool is_abstract) {
  const auto make = [](const char* text) {
    const Ref globals = Ref::Steal(PyDict_New());
    return PyRun_String(text, Py_eval_input, globals.get(), globals.get());
  };
  static PyObject* const plain = make("lambda *args, **kwargs: None");
  static PyObject* const abstract = make("__import__('abc').abstractmethod(lambda *args, **kwargs: None)");
  return is_abstract ? abstract : plain;
}

Ref AsLocalClass(Tracer& t, const Ref& real, PyObject* maker, std::vector<Ref> parts) {
  bridge::HideFromBases(bridge::AsType(real.get()));
  Ref local = Constant(t, real.get());
  Object& object = *AsObject(local);
  object.source = guards::SourceId::kNone;
  object.maker = Own(maker);
  object.parts = std::move(parts);
  return local;
}

bool IsNamed(Value name, std::initializer_list<const char*> names) {
  return std::ranges::any_of(names,
                             [name](const char* one) { return PyUnicode_CompareWithASCIIString(name, one) == 0; });
}

// What `type.__new__` stores for an entry of the namespace.
Ref AsAttribute(Tracer& t, Value name, Value value) {
  if (TypeOf(t, value) != &PyFunction_Type) return Own(value);
  if (IsNamed(name, {"__new__"})) return Call(t, Constant(t, &PyStaticMethod_Type), {value});
  const bool of_class = IsNamed(name, {"__init_subclass__", "__class_getitem__"});
  return of_class ? Call(t, Constant(t, &PyClassMethod_Type), {value}) : Own(value);
}

Maybe<bool> IsAbstract(Tracer& t, Value value) {
  const Object* object = AsObject(value);
  if (object == nullptr) return false;
  const PyTypeObject* type = object->type();
  if (type == &PyFunction_Type) {
    const Ref mark = CD_TRY(FindAttr(t, value, CD_NAME("__isabstractmethod__")));
    return mark && CD_TRY(Truth(t, mark));
  }
  if (type != &PyProperty_Type && type != &PyClassMethod_Type && type != &PyStaticMethod_Type) return false;
  for (const Ref& function : object->parts) {
    if (CD_TRY(IsAbstract(t, function))) return true;
  }
  return false;
}

// Sorts a namespace into what the real class is made with and what is written to it afterwards.
Done SplitNamespace(Tracer& t, const Args& names, Value placeholders, Args& attributes) {
  for (const auto& [name, value] : names.keywords) {
    if (IsNamed(name, {"__classcell__", "__classdictcell__"})) continue;
    Ref stored;
    if (IsNamed(name, {"__module__", "__qualname__", "__slots__", "__doc__"}) || IsNone(t, value)) {
      stored = CD_TRY(Concrete(t, value));
    } else {
      // Replay sets it as an attribute, which a descriptor of `type` would intercept.
      PyObject* of_type = bridge::LookupInType(&PyType_Type, name.get());
      if (of_type != nullptr && Py_TYPE(of_type)->tp_descr_set != nullptr &&
          !IsNamed(name, {"__annotations__", "__type_params__"})) {
        return t.Break(Reason::kUnsupportedConstruct, "a class that defines " + bridge::Str(name.get()));
      }
      stored = Own(Placeholder(CD_TRY(IsAbstract(t, value))));
      attributes.keywords.push_back({name, CD_TRY(AsAttribute(t, name, value))});
    }
    CD_TRY(DictStore(t, placeholders, name, stored));
  }
  return kDone;
}

// The most derived of `metaclass` and the metaclasses of `bases`.
Maybe<PyTypeObject*> ChooseMetaclass(Tracer& t, PyTypeObject* metaclass, const std::vector<Ref>& bases) {
  for (const Ref& base : bases) {
    PyTypeObject* other = TypeOf(t, base);
    if (IsSubtype(t, metaclass, other)) continue;
    if (!IsSubtype(t, other, metaclass)) return BadCall(t);
    metaclass = other;
  }
  return metaclass;
}

Ref TypeNew(Tracer& t, PyObject* callee, Args& args) {
  PyTypeObject* metaclass = args.size() == 4 ? CD_TRY(AsClass(t, args[0])) : nullptr;
  if (metaclass == nullptr || TypeOf(t, args[2]) != &PyTuple_Type || !IsA(t, args[3], &PyDict_Type)) return BadCall(t);
  const std::vector<Ref> bases = CD_TRY(Collect(t, args[2]));
  if (CD_TRY(ChooseMetaclass(t, metaclass, bases)) != metaclass ||
      bridge::LookupInType(metaclass, CD_NAME("mro")) != CD_FIELD(&PyType_Type, "mro")) {
    return Unmodelled(t, callee);
  }
  std::vector<PyObject*> real_bases;
  for (const Ref& base : bases) {
    if (real_bases.emplace_back(bridge::AsObject(CD_TRY(AsClass(t, base)))) == nullptr) return BadCall(t);
  }
  Args names;
  Args attributes;
  CD_TRY(AddKeywords(t, args[3], names));
  const Ref placeholders = CD_TRY(Ref::Steal(PyDict_New()));
  if (const Ref module = CD_TRY(DictFind(t, CD_TRY(Globals(t, *t.frames.back())), CD_NAME("__name__")))) {
    CD_TRY(DictStore(t, placeholders, CD_NAME("__module__"), CD_TRY(Concrete(t, module))));
  }
  CD_TRY(SplitNamespace(t, names, placeholders, attributes));

  PyObject* make = CFunction<"make_hollow_class", MakeHollowClass>();
  const Ref name = CD_TRY(Concrete(t, args[1]));
  const Ref real = bridge::Call(
      make, {bridge::AsObject(metaclass), name.get(), bridge::NewTuple(real_bases).get(), placeholders.get()});
  if (!real) return BadCall(t);
  Ref local = AsLocalClass(t, real, make, {Own(args[0]), name, Own(args[2]), Known(t, placeholders.get())});
  t.class_written = true;
  const Ref dict = ClassDict(t, bridge::AsType(real.get()));
  for (const auto& [key, value] : attributes.keywords) CD_TRY(DictStore(t, dict, key, value));
  if (const Ref cell = CD_TRY(DictFind(t, CD_TRY(Force(t, args[3])), CD_NAME("__classcell__"))))
    CD_TRY(WriteCell(t, cell, local));
  for (const auto& [key, value] : attributes.keywords)
    CD_TRY(CallSpecial(t, value, CD_NAME("__set_name__"), {local, key}));
  args.positional.clear();
  CD_TRY(Call(t, CD_TRY(GetAttr(t, CD_TRY(NewSuper(t, local, local)), CD_NAME("__init_subclass__"))), std::move(args)));
  return local;
}

// The bases, after each that is not a class has said what stands for it.
Maybe<std::vector<Ref>> ResolveBases(Tracer& t, Value given) {
  std::vector<Ref> bases;
  for (PyObject* base : ItemsOf(given)) {
    const Ref entries =
        CD_TRY(AsClass(t, base)) != nullptr ? Ref() : CD_TRY(FindAttr(t, base, CD_NAME("__mro_entries__")));
    const std::vector<Ref> resolved =
        entries ? CD_TRY(Collect(t, CD_TRY(Call(t, entries, {given})))) : std::vector{Own(base)};
    bases.insert(bases.end(), resolved.begin(), resolved.end());
  }
  return bases;
}

Ref BuildClass(Tracer& t, PyObject* callee, Args& args) {
  if (args.size() < 2 || TypeOf(t, args[0]) != &PyFunction_Type) return BadCall(t);
  const Ref body = CD_TRY(Force(t, args.PopFront()));
  const Ref name = args.PopFront();
  const Ref given = CD_TRY(bridge::NewTuple(args.positional));
  const std::vector<Ref> bases = CD_TRY(ResolveBases(t, given));

  PyTypeObject* metaclass = &PyType_Type;
  const auto named =
      std::ranges::find_if(args.keywords, [](const auto& keyword) { return IsNamed(keyword.name, {"metaclass"}); });
  if (named != args.keywords.end()) {
    metaclass = CD_TRY(AsClass(t, named->value));
    args.keywords.erase(named);
    if (metaclass == nullptr) return Unmodelled(t, callee);
  }
  const Ref chosen = Constant(t, CD_TRY(ChooseMetaclass(t, metaclass, bases)));
  args.positional = {name, CD_TRY(bridge::NewTuple(bases))};

  const std::unique_ptr<Frame> frame = CD_TRY(NewFrame(t, *AsObject(body), {}));
  frame->names = CD_TRY(Call(t, CD_TRY(GetAttr(t, chosen, CD_NAME("__prepare__"))), args));
  CD_TRY(Run(t, *frame));
  if (!std::ranges::equal(bases, ItemsOf(given), {}, &Ref::get))
    CD_TRY(SetItem(t, frame->names, CD_NAME("__orig_bases__"), given));
  args.positional.push_back(frame->names);
  return Call(t, chosen, std::move(args));
}

Ref Prepare(Tracer& /*t*/, PyObject* /*callee*/, Args& /*args*/) { return Ref::Steal(PyDict_New()); }

Ref AlreadyDone(Tracer& /*t*/, PyObject* /*callee*/, Args& /*args*/) { return None(); }

// Its body compiles source text, but the class depends only on the arguments.
Ref NamedTuple(Tracer& t, PyObject* callee, Args& args) {
  const auto is_module = [](const auto& keyword) { return IsNamed(keyword.name, {"module"}); };
  if (std::ranges::none_of(args.keywords, is_module)) {
    args.keywords.push_back(
        {Own(CD_NAME("module")), CD_TRY(GetItem(t, CD_TRY(Globals(t, *t.frames.back())), CD_NAME("__name__")))});
  }
  const Ref maker = CD_TRY(BindConcretely(t, callee, args));
  const Ref real = bridge::Call(maker.get());
  return real ? AsLocalClass(t, real, maker.get(), {}) : t.Break(Reason::kRaises, bridge::TakeExceptionText());
}

}  // namespace

void AddClassStatementModels(Registry& registry) {
  registry.Add("builtins", "__build_class__", BuildClass);
  registry.Add("builtins", "type.__new__", TypeNew);
  registry.Add("builtins", "type.__prepare__", Prepare);
  registry.Add("builtins", "type.__init__ property.__set_name__", AlreadyDone);
  registry.Add("_abc", "_abc_init", AlreadyDone);
  registry.Add("collections", "namedtuple", NamedTuple);
}

}  // namespace dynamo::tracer
