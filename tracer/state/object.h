#pragma once

#include <Python.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "graph/size_context.h"
#include "guards/source.h"
#include "side_effects/dict_writes.h"
#include "tracer/state/frame.h"
#include "tracer/state/value.h"

namespace dynamo::tracer {

class Tracer;

// A traced value that cannot stand for itself (see value.h). It is a Python object, so raw containers can hold it.
struct Object {
  enum class Kind : uint8_t {
    kLazy,       // Loaded from `source` and not yet looked at, so nothing about it is guarded. Force() resolves it.
    kConstant,   // A class, a module or a C function, whose identity is guarded.
    kInstance,   // Any other object. It existed before the trace if it has a `source`.
    kTensor,     // A Tensor or a Parameter. Its `payload` is the recorder's stand-in.
    kBound,      // A bound method: `parts` are the function and self.
    kGenerator,  // Has a `frame`.
    kAddress,    // The `id()` of `parts[0]`.
    kInternal,   // A traceback, or the exception that a handler saved (in `parts`). Only CPython can make a real one.
  };

  // The value of a slot or of a C attribute, by its descriptor. Null is "deleted".
  struct Field {
    PyObject* descriptor;
    Ref value;
  };

  PyObject* self() { return &header; }
  PyTypeObject* type() const { return bridge::AsType(class_object.get()); }
  bool existed() const { return source != guards::SourceId::kNone; }

  PyObject header;
  Kind kind = Kind::kInstance;
  bool varying = false;      // kLazy: a number that differs from call to call, which arithmetic does not specialise.
  bool measured = false;     // kLazy: a number that the graph computes. See model/measured.h.
  bool compared = false;     // Its identity has been used, so it must stay distinct from its like.
  bool raised = false;       // An exception that has been raised, and so would have a traceback.
  bool unordered = false;    // An existing set whose payload does not iterate in its order, which is `parts[0]`.
  Tracer* tracer = nullptr;  // Null once the trace has ended.
  int64_t birth = 0;         // The step of the compiled frame that made it.
  Ref class_object;

  guards::SourceId source = guards::SourceId::kNone;
  Ref real;      // What `source` gave on this call. Never changed, and never handed to C code that could change it.
  Ref resolved;  // kLazy: what Force() made of it.
  // kLazy: a varying int or bool, in terms of the recorder's symbols. See model/sizes.h.
  std::optional<graph::Size> size;
  std::optional<graph::Condition> condition;

  // For a builtin container, number, string or exception, or an instance of a subclass of one: a raw object of that
  // builtin type with the same contents. An existing object gets it on first need, which guards all its contents.
  Ref payload;
  Ref dict;  // Its `__dict__`, once used.
  // For an existing dict: the object or class whose `__dict__` it is. For an exception group: what it was split from.
  Ref owner;
  Ref weak_reference;  // The trace's `weakref.ref` to it.
  std::vector<Field> fields;
  // If set, the object is rebuilt as `maker(*parts)`.
  Ref maker;
  std::vector<Ref> parts;
  std::unique_ptr<Frame> frame;

  // Held-back changes to an existing container or iterator.
  side_effects::DictWrites writes;  // To a dict with no payload.
  // To a list, a deque or a set with no payload. For a dict: varying keys and their values, after the `writes`.
  std::vector<Ref> appended;
  Ref snapshot;             // The payload's contents when it was made, as a tuple.
  Py_ssize_t consumed = 0;  // From an iterator.

  Object* previous = nullptr;  // In the heap's list of live objects.
  Object* next = nullptr;
};

// The Python type of all Objects. Its slots are filled in by model/slots.cc.
PyTypeObject& ObjectType();

// `value` as an Object, or null if it is raw.
inline Object* AsObject(Value value) {
  return Py_IS_TYPE(value, &ObjectType()) ? reinterpret_cast<Object*>(static_cast<PyObject*>(value)) : nullptr;
}

inline Object* AsObject(Value value, Object::Kind kind) {
  Object* object = AsObject(value);
  return object != nullptr && object->kind == kind ? object : nullptr;
}

// The real object behind a kConstant, or null for any other value.
inline PyObject* RealConstant(Value value) {
  const Object* object = AsObject(value, Object::Kind::kConstant);
  return object == nullptr ? nullptr : object->real.get();
}

}  // namespace dynamo::tracer
