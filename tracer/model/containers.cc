#include "tracer/model/containers.h"

#include <algorithm>
#include <span>

#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/library_types.h"
#include "tracer/model/numbers.h"
#include "tracer/model/operators.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

using guards::SourceId;

template <Ref (*kRead)(PyObject*)>
PyObject* CallReader(PyObject* /*self*/, PyObject* object) {
  return kRead(object).release();
}

// The items of a set or a deque, or the value of a number or a string, past any override of a subclass.
Ref BuiltinState(PyObject* real) {
  PyTypeObject* base = PayloadType(Py_TYPE(real));
  if (base == &PyUnicode_Type) return Ref::Steal(PyUnicode_FromObject(real));
  if (base == &PyBytes_Type) return Ref::Steal(PyBytes_FromStringAndSize(PyBytes_AS_STRING(real), Py_SIZE(real)));
  if (base == &PyLong_Type) return Ref::Steal(PyLong_Type.tp_as_number->nb_int(real));
  if (base == &PyFloat_Type) return Ref::Steal(PyFloat_FromDouble(PyFloat_AS_DOUBLE(real)));
  const Ref iterator = CD_TRY(Ref::Steal(base->tp_iter(real)));
  return Ref::Steal(PySequence_Tuple(iterator.get()));
}

// The lazy result of reading an existing object with `kRead`.
template <bridge::FunctionName kName, Ref (*kRead)(PyObject*)>
Ref Read(Tracer& t, const Object& object, const char* pattern) {
  return Lazy(t, CD_TRY(kRead(object.real.get())).get(),
              t.guards.Call(CFunction<kName, CallReader<kRead>, METH_O>(), {object.source}, pattern));
}

Ref ReadMember(Tracer& t, const Object& object, PyTypeObject* base, PyObject* name, const char* pattern) {
  const Ref getter = CD_TRY(bridge::GetAttr(bridge::LookupInType(base, name), "__get__"));
  const Ref value = CD_TRY(bridge::Call(getter.get(), {object.real.get()}));
  return Lazy(t, value.get(), t.guards.Call(getter.get(), {object.source}, pattern));
}

Ref CopyDict(Tracer& t, const Object& object, PyTypeObject* base) {
  Ref copy = CD_TRY(bridge::Call(bridge::AsObject(base)));
  if (base == Types().defaultdict) {
    const Ref factory = CD_TRY(ReadMember(t, object, base, CD_NAME("default_factory"), "{}.default_factory"));
    if (!IsNone(t, factory)) CD_TRY(Check(PyObject_SetAttrString(copy.get(), "default_factory", factory.get())));
  }
  const Ref keys = CD_TRY(guards::KeysOf(object.real.get()));
  if (IsPlainKey(keys.get())) {
    t.guards.ExpectKeys(object.source, keys.get());
    for (PyObject* key : ItemsOf(keys)) {
      const Ref value =
          Lazy(t, CD_TRY(PyDict_GetItemWithError(object.real.get(), key)), t.guards.Item(object.source, key));
      CD_TRY(Check(PyObject_SetItem(copy.get(), CD_TRY(ForceDeep(t, key)).get(), value.get())));
    }
    return copy;
  }
  const Ref lazy_keys = CD_TRY(Force(t, CD_TRY(Read<"keys_of", guards::KeysOf>(t, object, "list({})"))));
  const Ref values = CD_TRY(Force(t, CD_TRY(Read<"values_of", guards::ValuesOf>(t, object, "list({}.values())"))));
  for (size_t i = 0; i < ItemsOf(values).size(); ++i) {
    CD_TRY(Check(PyObject_SetItem(copy.get(), CD_TRY(ForceDeep(t, ItemsOf(lazy_keys)[i])).get(), ItemsOf(values)[i])));
  }
  return copy;
}

// A set's order depends on how it was built, so the copy is built in a way that gives the original's.
Ref CopySet(Tracer& t, Object& object, PyTypeObject* base) {
  const Ref items = CD_TRY(ForceDeep(t, CD_TRY(Read<"builtin_state", BuiltinState>(t, object, "tuple({})"))));
  const auto has_order = [&](const Ref& copy) {
    const Ref order = copy ? ContentsOf(copy.get()) : Ref();
    return order && std::ranges::equal(ItemsOf(order), ItemsOf(items));
  };
  Ref copy = CD_TRY(bridge::Call(bridge::AsObject(base), {items.get()}));
  if (has_order(copy)) return copy;
  if (IsPlainKey(items.get())) {
    copy = CD_TRY(bridge::Call(bridge::AsObject(base), {object.real.get()}));  // Copies the table as it lies.
    if (has_order(copy)) return copy;
  }
  object.unordered = true;
  object.parts = {items};
  return copy;
}

Ref Copy(Tracer& t, Object& object) {
  PyTypeObject* base = PayloadType(object.type());
  if (base == &PyTuple_Type) return LazyElements(t, object.real.get(), object.source);
  if (base == &PyList_Type) {
    return Ref::Steal(PySequence_List(CD_TRY(LazyElements(t, object.real.get(), object.source)).get()));
  }
  if (PyType_IsSubtype(base, &PyDict_Type) != 0) return CopyDict(t, object, base);
  if (base == &PySet_Type || base == &PyFrozenSet_Type) return CopySet(t, object, base);
  if (PyExceptionClass_Check(base)) return t.Break(Reason::kOutsideException, "the state of a raised exception");
  Ref state = CD_TRY(Force(t, CD_TRY(Read<"builtin_state", BuiltinState>(t, object, "{}"))));
  if (base != Types().deque) return state;
  const Ref limit = CD_TRY(Force(t, CD_TRY(ReadMember(t, object, base, CD_NAME("maxlen"), "{}.maxlen"))));
  return bridge::Call(bridge::AsObject(base), {state.get(), limit.get()});
}

// The real form of a forced key that guards can hold, or null.
Ref PlainKey(Value key) {
  if (PyObject* real = RealConstant(key)) return AsObject(key)->existed() && IsPlainKey(real) ? Own(real) : Ref();
  if (!PyTuple_CheckExact(key)) return IsPlainValue(key) ? Own(key) : Ref();
  std::vector<Ref> items;
  for (PyObject* item : ItemsOf(key)) items.push_back(CD_TRY(PlainKey(item)));
  return bridge::NewTuple(items);
}

// `container` if it existed before the trace and has not been copied.
Object* Uncopied(Value container) {
  Object* object = AsObject(container);
  return object != nullptr && !object->payload ? object : nullptr;
}

PyObject* RawOf(Tracer& t, Value container) {
  Object* object = AsObject(container);
  return object == nullptr ? static_cast<PyObject*>(container) : Payload(t, *object);
}

// Guards the varying keys that have been stored in a dict, since they may be any key that is used next.
Done SettleKeys(Tracer& t, Object& dict) {
  if (PyType_IsSubtype(dict.type(), &PyDict_Type) == 0) return kDone;
  const std::vector<Ref> pairs = std::exchange(dict.appended, {});
  for (size_t i = 0; i < pairs.size(); i += 2) {
    CD_TRY(Check(dict.writes.Record(CD_TRY(Force(t, pairs[i])).get(), pairs[i + 1]) ? 0 : -1));
  }
  return kDone;
}

Done DictWrite(Tracer& t, Value dict, Value key, Value value) {
  if (Object* object = Uncopied(dict)) {
    if (value != nullptr && IsVarying(t, key)) {
      TypeOf(t, key);
      object->appended.insert(object->appended.end(), {Own(key), Own(value)});
      return kDone;
    }
    CD_TRY(SettleKeys(t, *object));
  }
  const Ref forced = CD_TRY(KeyFor(t, dict, key));
  if (Object* object = Uncopied(dict)) {
    if (const Ref plain = PlainKey(forced)) return Check(object->writes.Record(plain.get(), Own(value)) ? 0 : -1);
  }
  PyObject* raw = CD_TRY(RawOf(t, dict));
  return Check(value == nullptr ? PyObject_DelItem(raw, forced.get()) : PyObject_SetItem(raw, forced.get(), value));
}

Ref ListSize(PyObject* list) { return bridge::NewInt(PyList_GET_SIZE(list)); }

// An element of an uncopied list, without a guard on the others. Null if that cannot be had. One of a list that keeps
// growing, or at a position that keeps changing, is an input like any other.
Maybe<Ref> OneElement(Tracer& t, const Object& object, Value list, Value index) {
  static PyObject* const get_item = bridge::LookupInType(&PyList_Type, CD_NAME("__getitem__"));
  if (IsVarying(t, index)) return object.appended.empty() ? Computed(t, get_item, {list, index}, "{}[{}]") : Ref();
  const Py_ssize_t position = PyNumber_AsSsize_t(CD_TRY(Index(t, index)).get(), nullptr);
  if (position >= Py_SIZE(object.real.get())) return Ref();
  if (position >= 0) {
    const SourceId source = t.guards.Element(object.source, position);
    t.guards.ExpectPresent(source, true);
    return Lazy(t, ItemsOf(object.real)[position], source);
  }
  const Py_ssize_t from_end = position + std::ssize(object.appended);
  if (from_end >= 0) return object.appended[from_end];
  Ref item = Computed(t, get_item, {list, CD_TRY(bridge::NewInt(from_end))}, "{}[{}]");
  if (item) AsObject(item)->varying = false;  // Until its history says otherwise.
  return item;
}

}  // namespace

PyTypeObject* PayloadType(PyTypeObject* type) {
  const LibraryTypes& types = Types();
  for (PyTypeObject* base = type; base != nullptr; base = base->tp_base) {
    if (!IsImmutable(base)) continue;
    if (base == &PyDict_Type || base == &PyList_Type || base == &PyTuple_Type || base == &PyODict_Type ||
        base == &PySet_Type || base == &PyFrozenSet_Type || base == &PyUnicode_Type || base == &PyLong_Type ||
        base == &PyFloat_Type || base == &PyBytes_Type || base == types.deque || base == types.defaultdict ||
        PyExceptionClass_Check(base)) {
      return base;
    }
  }
  return nullptr;
}

void SetPayload(Tracer& t, Object& object, Ref payload) {
  // Immutable payloads may be shared, and are never mistaken for their Object.
  if (!PyTuple_Check(payload.get()) && !IsPlainValue(payload.get())) t.heap.SetOrigin(payload.get(), object.self());
  object.payload = std::move(payload);
}

PyObject* Payload(Tracer& t, Object& object) {
  if (object.payload) return object.payload.get();
  if (object.kind == Object::Kind::kAddress)
    return (object.payload = CD_TRY(Force(t, CD_TRY(NumberOfAddress(t, object))))).get();
  Ref copy = CD_TRY(Copy(t, object));
  const bool is_mutable = Py_TYPE(copy.get())->tp_hash == PyObject_HashNotImplemented;
  if (is_mutable) object.snapshot = CD_TRY(ContentsOf(copy.get()));
  CD_TRY(SettleKeys(t, object));
  for (const Ref& item : std::exchange(object.appended, {})) {
    CD_TRY(bridge::CallMethod(copy.get(), PySet_Check(copy.get()) ? "add" : "append", {item.get()}));
  }
  const side_effects::DictWrites writes = std::exchange(object.writes, {});
  for (const auto& [key, value] : writes.writes()) CD_TRY(DictWrite(t, copy, key, value));
  SetPayload(t, object, std::move(copy));
  return object.payload.get();
}

Ref Unwrap(Tracer& t, Value value) {
  Ref forced = CD_TRY(Force(t, value));
  Object* object = AsObject(forced, Object::Kind::kInstance);
  if (object == nullptr || PayloadType(object->type()) == nullptr) return forced;
  return Own(CD_TRY(Payload(t, *object)));
}

Ref UnwrapExact(Tracer& t, Value value) {
  Ref forced = CD_TRY(Force(t, value));
  Object* object = AsObject(forced, Object::Kind::kInstance);
  if (object == nullptr || PayloadType(object->type()) != object->type() || object->unordered ||
      PyExceptionClass_Check(object->class_object.get())) {
    return forced;
  }
  PyObject* payload = CD_TRY(Payload(t, *object));
  return object->unordered ? forced : Own(payload);
}

Ref LazyElements(Tracer& t, PyObject* sequence, SourceId source) {
  t.guards.ExpectLength(source, Py_SIZE(sequence));
  std::vector<Ref> items;
  items.reserve(Py_SIZE(sequence));
  for (Py_ssize_t i = 0; i < Py_SIZE(sequence); ++i) {
    items.push_back(Lazy(t, PySequence_Fast_GET_ITEM(sequence, i), t.guards.Element(source, i)));
  }
  return bridge::NewTuple(items);
}

Ref NewList(std::span<const Ref> items) { return Ref::Steal(PySequence_List(CD_TRY(bridge::NewTuple(items)).get())); }

Ref ContentsOf(PyObject* raw) {
  if (!PyDict_Check(raw)) return Ref::Steal(PySequence_Tuple(raw));
  const Ref keys = CD_TRY(guards::KeysOf(raw));
  const Ref values = CD_TRY(guards::ValuesOf(raw));
  std::vector<PyObject*> contents;
  for (size_t i = 0; i < ItemsOf(keys).size(); ++i) {
    contents.insert(contents.end(), {ItemsOf(keys)[i], ItemsOf(values)[i]});
  }
  return bridge::NewTuple(contents);
}

Maybe<bool> IsChanged(Object& object) {
  if (!object.snapshot) return !object.writes.empty() || !object.appended.empty() || object.consumed > 0;
  return !std::ranges::equal(ItemsOf(CD_TRY(ContentsOf(object.payload.get()))), ItemsOf(object.snapshot));
}

Maybe<Ref> DictFind(Tracer& t, Value dict, Value key) {
  const Ref forced = CD_TRY(KeyFor(t, dict, key));
  Object* object = Uncopied(dict);
  if (object != nullptr) CD_TRY(SettleKeys(t, *object));
  if (const Ref plain = object != nullptr ? PlainKey(forced) : Ref()) {
    if (const auto* write = object->writes.Find(plain.get())) return write->value;
    const SourceId source = t.guards.Item(object->source, plain.get());
    PyObject* real = PyDict_GetItem(object->real.get(), plain.get());
    t.guards.ExpectPresent(source, real != nullptr);
    return real == nullptr ? Ref() : Lazy(t, real, source);
  }
  PyObject* found = PyDict_GetItemWithError(CD_TRY(RawOf(t, dict)), forced.get());
  if (found == nullptr && PyErr_Occurred() != nullptr) return Failure{};
  return Ref::Borrow(found);
}

Done DictStore(Tracer& t, Value dict, Value key, Value value) { return DictWrite(t, dict, key, value); }

Done DictDelete(Tracer& t, Value dict, Value key) { return DictWrite(t, dict, key, nullptr); }

Ref DictLength(Tracer& t, Value dict) {
  if (const Object* object = Uncopied(dict); object != nullptr && object->writes.empty() && object->appended.empty()) {
    t.guards.ExpectLength(object->source, PyDict_GET_SIZE(object->real.get()));
    return bridge::NewInt(PyDict_GET_SIZE(object->real.get()));
  }
  PyObject* raw = CD_TRY(RawOf(t, dict));
  return bridge::NewInt(PyDict_GET_SIZE(raw));
}

Done ListAppend(Tracer& t, Value list, Value item) {
  if (Object* object = Uncopied(list)) {
    object->appended.push_back(Own(item));
    return kDone;
  }
  PyObject* raw = CD_TRY(RawOf(t, list));
  return Check(PyList_Check(raw) ? PyList_Append(raw, item) : bridge::CallMethod(raw, "append", {item}) ? 0 : -1);
}

Ref ListLength(Tracer& t, Value list) {
  const Object* object = Uncopied(list);
  if (object == nullptr) return ListSize(CD_TRY(RawOf(t, list)));
  Ref length = CD_TRY(Read<"list_size", ListSize>(t, *object, "len({})"));
  if (object->appended.empty()) return length;
  return Binary(t, bytecode::BinaryOperator::kAdd, length, CD_TRY(bridge::NewInt(std::ssize(object->appended))));
}

Ref ListItem(Tracer& t, Value list, Value index) {
  const Object* object = Uncopied(list);
  if (object != nullptr && TypeOf(t, index) == &PyLong_Type) {
    if (Ref item = CD_TRY(OneElement(t, *object, list, index))) return item;
  }
  if (!IsA(t, index, &PySlice_Type) && !CD_TRY(Lookup(t, TypeOf(t, index), CD_NAME("__index__")))) {
    return Raise(PyExc_TypeError, "list indices must be integers or slices, not %s", TypeOf(t, index)->tp_name);
  }
  return Ref::Steal(PyObject_GetItem(CD_TRY(RawOf(t, list)), CD_TRY(Force(t, index)).get()));
}

Ref SetContains(Tracer& t, Value set, Value item) {
  // A set is looked for as the frozenset with its items.
  const Ref key = IsA(t, item, &PySet_Type) ? CD_TRY(Unwrap(t, item)) : CD_TRY(KeyFor(t, set, item));
  const Object* object = Uncopied(set);
  PyObject* contains = bridge::LookupInType(PayloadType(TypeOf(t, set)), CD_NAME("__contains__"));
  if (const Ref plain = object != nullptr && object->appended.empty() ? PlainKey(key) : Ref()) {
    return Force(t, CD_TRY(Computed(t, contains, {set, plain}, "{}.__contains__({})")));
  }
  return CallNatively(t, contains, {CD_TRY(RawOf(t, set)), key});
}

Done SetAdd(Tracer& t, Value set, Value item) {
  Object* object = Uncopied(set);
  const bool is_plain = IsVarying(t, item) || IsPlainValue(CD_TRY(Force(t, item)).get());
  if (object == nullptr || !is_plain)
    return Check(PySet_Add(CD_TRY(RawOf(t, set)), CD_TRY(KeyFor(t, set, item)).get()));
  TypeOf(t, item);
  object->appended.push_back(Own(item));
  return kDone;
}

const char* ViewMethod(PyTypeObject* type) {
  if (PyType_IsSubtype(type, &PyDictKeys_Type) != 0) return "keys";
  if (PyType_IsSubtype(type, &PyDictValues_Type) != 0) return "values";
  return PyType_IsSubtype(type, &PyDictItems_Type) != 0 ? "items" : nullptr;
}

}  // namespace dynamo::tracer
