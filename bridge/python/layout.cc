#include "bridge/python/layout.h"

#include <cstddef>
#include <string_view>

namespace dynamo::bridge {
namespace {

struct SequenceIterator {
  PyObject base;
  Py_ssize_t index;
  PyObject* sequence;  // Once exhausted, this is null or the index is negative.
};

struct RangeIterator {
  PyObject base;
#if PY_MINOR_VERSION == 11
  long index;
#else
  static constexpr long index = 0;  // The others move instead.
#endif
  long start;
  long step;
  long length;
};

struct Counter {
  PyObject base;
  Py_ssize_t small;  // The next item, unless `large` is set.
  PyObject* large;
  PyObject* step;
};

struct TupleGetter {
  PyObject base;
  Py_ssize_t index;
};

struct Property {
  PyObject base;
  PyObject* getter;
  PyObject* setter;
  PyObject* deleter;
  PyObject* doc;
  PyObject* name;
};

std::optional<PointerField> KnownGetter(const PyTypeObject* owner, std::string_view name) {
  if (owner == &PyCell_Type) return PointerField{.offset = offsetof(PyCellObject, ob_ref)};
  if (owner == &PyType_Type) {
    if (name == "__name__") return PointerField{.offset = offsetof(PyHeapTypeObject, ht_name)};
    if (name == "__qualname__") return PointerField{.offset = offsetof(PyHeapTypeObject, ht_qualname)};
    if (name == "__mro__") return kMethodResolutionOrder;
  }
  if (owner != &PyFunction_Type) return std::nullopt;
  if (name == "__code__") return PointerField{.offset = offsetof(PyFunctionObject, func_code)};
  if (name == "__name__") return PointerField{.offset = offsetof(PyFunctionObject, func_name)};
  if (name == "__qualname__") return PointerField{.offset = offsetof(PyFunctionObject, func_qualname)};
  if (name == "__doc__") return PointerField{.offset = offsetof(PyFunctionObject, func_doc), .null_is_none = true};
  if (name == "__module__")
    return PointerField{.offset = offsetof(PyFunctionObject, func_module), .null_is_none = true};
  if (name == "__defaults__") {
    return PointerField{.offset = offsetof(PyFunctionObject, func_defaults), .null_is_none = true};
  }
  if (name == "__kwdefaults__") {
    return PointerField{.offset = offsetof(PyFunctionObject, func_kwdefaults), .null_is_none = true};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Word> TypeVersion(PyTypeObject* type) {
  if (PyUnstable_Type_AssignVersionTag(type) == 0) return std::nullopt;
  return Word::At(&type->tp_version_tag);  // The other half of the word is padding.
}

PyObject* LookupInType(PyTypeObject* type, PyObject* name) { return _PyType_Lookup(type, name); }

PyObject* TypeDict(PyTypeObject* type) { return Ref::Steal(PyType_GetDict(type)).get(); }

bool HasInstanceDict(PyTypeObject* type) {
  return type->tp_dictoffset != 0 || PyType_HasFeature(type, Py_TPFLAGS_MANAGED_DICT) != 0;
}

PyObject** InstanceDictSlot(PyObject* object) { return _PyObject_GetDictPtr(object); }

std::optional<PointerField> AsPointerField(PyObject* descriptor) {
  if (Py_IS_TYPE(descriptor, &PyGetSetDescr_Type)) {
    return KnownGetter(PyDescr_TYPE(descriptor), reinterpret_cast<PyGetSetDescrObject*>(descriptor)->d_getset->name);
  }
  if (!Py_IS_TYPE(descriptor, &PyMemberDescr_Type)) return std::nullopt;
  const PyMemberDef& member = *reinterpret_cast<PyMemberDescrObject*>(descriptor)->d_member;
  if (member.type != _Py_T_OBJECT && member.type != Py_T_OBJECT_EX) return std::nullopt;
  // Most read-only members can still change through `__init__` or `__setstate__`.
  const PyTypeObject* owner = PyDescr_TYPE(descriptor);
  const bool fixed = owner == &PyFunction_Type || owner == &PyMethod_Type || owner == &PySlice_Type;
  return PointerField{.offset = member.offset,
                      .null_is_none = member.type == _Py_T_OBJECT,
                      .immutable = fixed && (member.flags & Py_READONLY) != 0};
}

bool IsPeekable(PyObject* iterator) {
  const PyTypeObject* type = Py_TYPE(iterator);
  if (std::string_view(type->tp_name) != "itertools.count") {
    return type == &PyListIter_Type || type == &PyTupleIter_Type || type == &PyRangeIter_Type;
  }
  const auto& counter = *reinterpret_cast<Counter*>(iterator);
  return PyLong_CheckExact(counter.step) && (counter.large == nullptr || PyLong_CheckExact(counter.large));
}

Ref PeekIterator(PyObject* iterator, Py_ssize_t skip) {
  if (Py_IS_TYPE(iterator, &PyRangeIter_Type)) {
    const auto& range = *reinterpret_cast<RangeIterator*>(iterator);
    const long index = range.index + skip;
    return index < range.length ? NewInt(range.start + index * range.step) : Ref();
  }
  if (!Py_IS_TYPE(iterator, &PyListIter_Type) && !Py_IS_TYPE(iterator, &PyTupleIter_Type)) {
    const auto& counter = *reinterpret_cast<Counter*>(iterator);
    const Ref next = counter.large != nullptr ? Ref::Borrow(counter.large) : NewInt(counter.small);
    const Ref skipped = IsPeekable(iterator) ? CallMethod(counter.step, "__mul__", {NewInt(skip).get()}) : Ref();
    return CallMethod(next.get(), "__add__", {skipped.get()});
  }
  const auto& state = *reinterpret_cast<SequenceIterator*>(iterator);
  if (state.sequence == nullptr || state.index < 0 || state.index + skip >= Py_SIZE(state.sequence)) return {};
  return Ref::Borrow(PySequence_Fast_GET_ITEM(state.sequence, state.index + skip));
}

void* WrappedSlot(PyObject* descriptor) {
  if (!Py_IS_TYPE(descriptor, &PyWrapperDescr_Type)) return nullptr;
  return reinterpret_cast<PyWrapperDescrObject*>(descriptor)->d_wrapped;
}

std::optional<Py_ssize_t> NamedTupleIndex(PyObject* descriptor) {
  if (!std::string_view(Py_TYPE(descriptor)->tp_name).ends_with("collections._tuplegetter")) return std::nullopt;
  return reinterpret_cast<TupleGetter*>(descriptor)->index;
}

Ref PropertyName(PyObject* property) { return Ref::Borrow(reinterpret_cast<Property*>(property)->name); }

void HideFromBases(PyTypeObject* type) {
  const Ref key = Ref::Steal(PyLong_FromVoidPtr(type));
  for (Py_ssize_t i = 0; key && i < PyTuple_GET_SIZE(type->tp_bases); ++i) {
    const PyTypeObject* base = AsType(PyTuple_GET_ITEM(type->tp_bases, i));
    if ((base->tp_flags & Py_TPFLAGS_HEAPTYPE) != 0)
      PyDict_DelItem(static_cast<PyObject*>(base->tp_subclasses), key.get());
  }
  DropException();
}

}  // namespace dynamo::bridge
