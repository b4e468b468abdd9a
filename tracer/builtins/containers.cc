// The container methods that can do better than to copy an existing container, or that must honour a subclass. All the
// others really run: see model/builtin_methods.h.
#include "tracer/model/containers.h"

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "tracer/builtins/registry.h"
#include "tracer/model/attributes.h"
#include "tracer/model/builtin_methods.h"
#include "tracer/model/calls.h"
#include "tracer/model/exceptions.h"
#include "tracer/model/iteration.h"
#include "tracer/model/library_types.h"
#include "tracer/model/operators.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

using Method = Ref (*)(Tracer& t, Value self, const Args& args);

// Calls `kMethod` on a forced self if the arguments fit, and otherwise lets CPython say what is wrong.
template <Method kMethod, size_t kLeast, size_t kMost = kLeast>
Ref Checked(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(kLeast, kMost) || !IsA(t, args[0], PyDescr_TYPE(callee)))
    return CallBuiltinMethod(t, callee, std::move(args));
  return kMethod(t, CD_TRY(Force(t, args[0])), args);
}

Failure MissingKey(Tracer& t, Value key) {
  const Ref arguments = CD_TRY(bridge::NewTuple({CD_TRY(Force(t, key)).get()}));
  PyErr_SetObject(PyExc_KeyError, arguments.get());
  return {};
}

Ref Default(const Args& args) { return args.size() > 2 ? Own(args[2]) : None(); }

Ref DictGetItem(Tracer& t, Value self, const Args& args) {
  if (Ref found = CD_TRY(DictFind(t, self, args[1]))) return found;
  if (Ref made = CD_TRY(CallSpecial(t, self, CD_NAME("__missing__"), {args[1]}))) return made;
  return MissingKey(t, args[1]);
}

Ref DictGet(Tracer& t, Value self, const Args& args) {
  Ref found = CD_TRY(DictFind(t, self, args[1]));
  return found ? found : Default(args);
}

Ref DictContains(Tracer& t, Value self, const Args& args) {
  return Bool(static_cast<bool>(CD_TRY(DictFind(t, self, args[1]))));
}

Ref DictSetItem(Tracer& t, Value self, const Args& args) {
  CD_TRY(DictStore(t, self, args[1], args[2]));
  return None();
}

Ref DictPop(Tracer& t, Value self, const Args& args) {
  Ref found = CD_TRY(DictFind(t, self, args[1]));
  if (!found) return args.size() > 2 ? Own(args[2]) : MissingKey(t, args[1]);
  CD_TRY(DictDelete(t, self, args[1]));
  return found;
}

Ref DictDelItem(Tracer& t, Value self, const Args& args) {
  CD_TRY(DictPop(t, self, args));
  return None();
}

Ref DictSetDefault(Tracer& t, Value self, const Args& args) {
  if (Ref found = CD_TRY(DictFind(t, self, args[1]))) return found;
  CD_TRY(DictStore(t, self, args[1], Default(args)));
  return Default(args);
}

Ref DictLen(Tracer& t, Value self, const Args& /*args*/) { return DictLength(t, self); }

Ref NewDict(Tracer& t, PyObject* callee, Args& args) {
  CD_TRY(ConvertArguments(t, args, MergeSource));
  return CallNatively(t, callee, args);
}

// Uses each item before it asks for the next, since an iterator may fail, or look at what has been done so far.
Done ForEach(Tracer& t, Value iterable, absl::FunctionRef<Done(Value)> use) {
  const Ref source = CD_TRY(UnwrapExact(t, iterable));
  if (PyList_Check(source.get()) || PyTuple_Check(source.get())) {
    for (const Ref& item : CD_TRY(Collect(t, source))) CD_TRY(use(item));
    return kDone;
  }
  const Ref iterator = CD_TRY(Iterate(t, source));
  while (const Ref item = CD_TRY(Next(t, iterator))) CD_TRY(use(item));
  return kDone;
}

// Stores the items of a mapping, or an iterable's pairs. An OrderedDict does so through a subclass's `__setitem__`.
Done Merge(Tracer& t, Value self, Value other, bool ordered) {
  const auto store = ordered ? SetItem : DictStore;
  Ref source = CD_TRY(ordered ? UnwrapExact(t, other) : MergeSource(t, other));
  if (PyDict_Check(source.get())) {
    const Ref contents = CD_TRY(ContentsOf(source.get()));
    for (size_t i = 0; i < ItemsOf(contents).size(); i += 2) {
      CD_TRY(store(t, self, ItemsOf(contents)[i], ItemsOf(contents)[i + 1]));
    }
    return kDone;
  }
  if (const Ref method = CD_TRY(FindAttr(t, source, CD_NAME("keys")))) {
    Ref keys = CD_TRY(Call(t, method, {}));
    if (!ordered) keys = CD_TRY(bridge::NewTuple(CD_TRY(Collect(t, keys))));
    return ForEach(t, keys, [&](Value key) -> Done { return store(t, self, key, CD_TRY(GetItem(t, source, key))); });
  }
  if (const Ref method = ordered ? CD_TRY(FindAttr(t, source, CD_NAME("items"))) : Ref()) {
    source = CD_TRY(Call(t, method, {}));
  }
  Py_ssize_t position = 0;
  return ForEach(t, source, [&](Value item) -> Done {
    if (!ordered && !CD_TRY(IsIterable(t, item))) {
      const std::string problem =
          absl::StrCat("convert dictionary update sequence element #", position, " to a sequence");
      if (bridge::kPythonMinor < 14) return Raise(PyExc_TypeError, "cannot %s", problem.c_str());
      const Ref notes = CD_TRY(NewList(std::vector{bridge::NewString("Cannot " + problem)}));
      Raise(PyExc_TypeError, "object is not iterable");
      return Annotate("__notes__", notes);
    }
    const std::vector<Ref> pair = CD_TRY(Collect(t, item));
    if (pair.size() != 2 && ordered) return t.Break(Reason::kRaises, "ValueError");
    if (pair.size() != 2) {
      return Raise(PyExc_ValueError, "dictionary update sequence element #%zd has length %zd; 2 is required", position,
                   std::ssize(pair));
    }
    ++position;
    return store(t, self, pair[0], pair[1]);
  });
}

// `update`, as stores of single keys.
Ref DictUpdate(Tracer& t, PyObject* callee, Args& args) {
  if (args.size() == 0 || args.size() > 2 || !IsA(t, args[0], PyDescr_TYPE(callee))) return BadCall(t);
  const bool ordered = PyDescr_TYPE(callee) == &PyODict_Type;
  const Ref self = CD_TRY(Force(t, args[0]));
  if (args.size() == 2) CD_TRY(Merge(t, self, args[1], ordered));
  if (!args.keywords.empty()) CD_TRY(Merge(t, self, CD_TRY(KeywordDict(args)), ordered));
  return None();
}

Ref OrderedSetDefault(Tracer& t, Value self, const Args& args) {
  if (CD_TRY(Contains(t, self, args[1]))) return GetItem(t, self, args[1]);
  CD_TRY(SetItem(t, self, args[1], Default(args)));
  return Default(args);
}

Ref OrderedCopy(Tracer& t, Value self, const Args& /*args*/) {
  Ref copy = CD_TRY(Call(t, Constant(t, TypeOf(t, self)), {}));
  for (const Ref& key : CD_TRY(Collect(t, CD_TRY(Unwrap(t, self)))))
    CD_TRY(SetItem(t, copy, key, CD_TRY(GetItem(t, self, key))));
  return copy;
}

Ref DefaultMissing(Tracer& t, Value self, const Args& args) {
  const Ref factory = CD_TRY(GetAttr(t, self, CD_NAME("default_factory")));
  if (IsNone(t, factory)) return MissingKey(t, args[1]);
  Ref value = CD_TRY(Call(t, factory, {}));
  CD_TRY(SetItem(t, self, args[1], value));
  return value;
}

// A class method that makes an instance of a builtin class from an iterable.
Ref FromIterable(Tracer& t, PyObject* callee, Args& args) {
  PyTypeObject* type = args.size() > 1 ? CD_TRY(AsClass(t, args[0])) : nullptr;
  if (type == nullptr || !IsImmutable(type)) return Unmodelled(t, callee);
  args.positional[0] = Own(bridge::AsObject(type));
  args.positional[1] = CD_TRY(UnwrapExact(t, args[1]));
  return CallNatively(t, callee, args);
}

Ref Append(Tracer& t, Value self, const Args& args) {
  CD_TRY(ListAppend(t, self, args[1]));
  return None();
}

Ref Extend(Tracer& t, Value self, const Args& args) {
  const bool doubles = IsA(t, args[1], &PyList_Type) && CD_TRY(Is(t, self, args[1]));
  const Ref source = doubles ? CD_TRY(Unwrap(t, self)) : Own(args[1]);
  CD_TRY(ForEach(t, source, [&](Value item) { return ListAppend(t, self, item); }));
  return None();
}

Ref AddInPlace(Tracer& t, Value self, const Args& args) {
  CD_TRY(Extend(t, self, args));
  return Own(self);
}

Ref ListLen(Tracer& t, Value self, const Args& /*args*/) { return ListLength(t, self); }

Ref ListGetItem(Tracer& t, Value self, const Args& args) { return ListItem(t, self, args[1]); }

Ref InSet(Tracer& t, Value self, const Args& args) { return SetContains(t, self, args[1]); }

Ref AddToSet(Tracer& t, Value self, const Args& args) {
  CD_TRY(SetAdd(t, self, args[1]));
  return None();
}

Ref FromKeys(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(2, 3)) return BadCall(t);
  Ref dict = CD_TRY(Call(t, args[0], {}));
  CD_TRY(ForEach(t, args[1], [&](Value key) { return SetItem(t, dict, key, Default(args)); }));
  return dict;
}

Ref NextOfIterator(Tracer& t, Value self, const Args& /*args*/) {
  Ref item = CD_TRY(Next(t, self));
  if (!item) PyErr_SetNone(PyExc_StopIteration);
  return item;
}

}  // namespace

void AddContainerModels(Registry& registry) {
  const auto add = [&registry](std::string_view names, Model model) { registry.Add("builtins", names, model); };
  add("list tuple set frozenset", Inspecting);
  add("dict", NewDict);
  add("dict.fromkeys", FromKeys);
  add("set.__contains__ frozenset.__contains__", Checked<InSet, 2>);
  add("set.add", Checked<AddToSet, 2>);
  add("dict.__getitem__", Checked<DictGetItem, 2>);
  add("dict.get", Checked<DictGet, 2, 3>);
  add("dict.__contains__", Checked<DictContains, 2>);
  add("dict.__setitem__", Checked<DictSetItem, 3>);
  add("dict.__delitem__", Checked<DictDelItem, 2>);
  add("dict.pop", Checked<DictPop, 2, 3>);
  add("dict.setdefault", Checked<DictSetDefault, 2, 3>);
  add("dict.__len__", Checked<DictLen, 1>);
  add("dict.update", DictUpdate);
  add("list.append", Checked<Append, 2>);
  add("list.extend", Checked<Extend, 2>);
  add("list.__iadd__", Checked<AddInPlace, 2>);
  add("list.__len__", Checked<ListLen, 1>);
  add("list.__getitem__", Checked<ListGetItem, 2>);

  const auto collections = [&registry](std::string_view names, Model model) {
    registry.Add("collections", names, model);
  };
  collections("deque", Inspecting);
  collections("OrderedDict.__setitem__", Checked<DictSetItem, 3>);
  collections("OrderedDict.__delitem__", Checked<DictDelItem, 2>);
  collections("OrderedDict.__init__ OrderedDict.update", DictUpdate);
  collections("OrderedDict.setdefault", Checked<OrderedSetDefault, 2, 3>);
  collections("OrderedDict.fromkeys", FromKeys);
  collections("OrderedDict.copy", Checked<OrderedCopy, 1>);
  collections("deque.append", Checked<Append, 2>);
  collections("defaultdict.__missing__", Checked<DefaultMissing, 2>);
  collections("_count_elements", Inspecting);
  registry.Add("itertools", "chain.from_iterable", FromIterable);
  registry.Add("types", "MappingProxyType", Storing);
  registry.Add("itertools", "count.__next__", Checked<NextOfIterator, 1>);
  for (PyTypeObject* type : {&PyListIter_Type, &PyTupleIter_Type, &PyRangeIter_Type, &PyListRevIter_Type,
                             &PyDictIterKey_Type, &PyDictIterValue_Type, &PyDictIterItem_Type}) {
    registry.Add(bridge::LookupInType(type, CD_NAME("__next__")), Checked<NextOfIterator, 1>);
  }
}

}  // namespace dynamo::tracer
