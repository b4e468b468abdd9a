// Access to CPython's object layouts that its public API does not offer. None of it runs Python code.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "bridge/python/ref.h"

namespace dynamo::bridge {

// A word of memory, and what it holds now. Guards compare such words to learn that an object is as it was.
struct Word {
  const char* address = nullptr;
  uint64_t value = 0;

  static Word At(const void* address) { return {static_cast<const char*>(address), Read(address)}; }
  bool Holds() const { return Read(address) == value; }

 private:
  static uint64_t Read(const void* address) {
    uint64_t word = 0;
    __builtin_memcpy(&word, address, sizeof(word));
    return word;
  }
};

// Where a dict keeps a number that no other dict, and no other state of this one, ever has. Writes by specialised
// attribute stores change it too, once InstanceDictSlot() has been called. An OrderedDict's order is not covered. Null
// if CPython has no watcher left to give.
const void* DictVersionAddress(PyObject* dict);

// A word that changes when an attribute of `type` or of one of its bases does. Empty if CPython has run out of tags.
std::optional<Word> TypeVersion(PyTypeObject* type);

// The attribute `name` of `type` or its bases, with no descriptor applied. Borrowed; null if there is none.
PyObject* LookupInType(PyTypeObject* type, PyObject* name);

// The dict of `type`'s own attributes. Borrowed.
PyObject* TypeDict(PyTypeObject* type);

bool HasInstanceDict(PyTypeObject* type);

// Where `object` keeps its `__dict__`, which may hold null, or null if its type gives it none. Attributes that CPython
// kept inline move into a real dict.
PyObject** InstanceDictSlot(PyObject* object);

// A data descriptor that just reads an object pointer out of the instance.
struct PointerField {
  Py_ssize_t offset = 0;
  bool null_is_none = false;  // Otherwise reading a null pointer raises.
  bool immutable = false;     // The pointer stays for the instance's life.
};
// The fields of `type` hold only for heap types.
std::optional<PointerField> AsPointerField(PyObject* descriptor);

// Where a heap type keeps its `__mro__`, a mappingproxy or a dict view its mapping, a list or tuple iterator its
// sequence, and a method-wrapper its descriptor and its self.
inline constexpr PointerField kWrappedDescriptor{.offset = sizeof(PyObject), .immutable = true};
inline constexpr PointerField kWrappedSelf{.offset = sizeof(PyObject) + sizeof(PyObject*), .immutable = true};
inline constexpr PointerField kMethodResolutionOrder{.offset = offsetof(PyTypeObject, tp_mro)};
inline constexpr PointerField kViewedMapping{.offset = sizeof(PyObject), .immutable = true};
inline constexpr PointerField kIteratedSequence{.offset = sizeof(PyObject) + sizeof(Py_ssize_t)};

inline PyObject** PointerAddress(PyObject* object, Py_ssize_t offset) {
  return reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + offset);
}

// Whether PeekIterator() understands it: an iterator of a list, a tuple or a range, or an `itertools.count` of ints.
bool IsPeekable(PyObject* iterator);

// The item that `iterator` would yield after skipping `skip`, without advancing it. Null, with no error, past the end.
Ref PeekIterator(PyObject* iterator, Py_ssize_t skip);

// The C function behind a slot wrapper such as `object.__getattribute__`, or null for any other object.
void* WrappedSlot(PyObject* descriptor);

// The position of the field that a namedtuple's field descriptor reads, or empty for any other object.
std::optional<Py_ssize_t> NamedTupleIndex(PyObject* descriptor);

// The name that a property was given in its class. Null, with no error, if it has none.
Ref PropertyName(PyObject* property);

// Takes a heap type out of its Python bases' `__subclasses__()`. Changes to them no longer reach its version.
void HideFromBases(PyTypeObject* type);

}  // namespace dynamo::bridge
