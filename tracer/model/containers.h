// The contents of builtin containers. One that existed before the trace is read and written key by key for as long as
// possible, so that only what is used is guarded. Anything else copies it into a raw payload, guarding all of it.
#pragma once

#include <Python.h>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// The builtin type whose state instances of `type` carry as a payload, or null if there is none.
PyTypeObject* PayloadType(PyTypeObject* type);

// The payload of an Object whose type has a PayloadType(). Borrowed.
PyObject* Payload(Tracer& t, Object& object);
void SetPayload(Tracer& t, Object& object, Ref payload);

// Forces `value`, and gives its payload instead if it has one, so that C code sees the builtin type that it checks for.
Ref Unwrap(Tracer& t, Value value);
// The same, but leaves an instance of a subclass alone, so that its overrides run.
Ref UnwrapExact(Tracer& t, Value value);

// A raw tuple of the lazy elements of the real list or tuple at `source`. Guards their number.
Ref LazyElements(Tracer& t, PyObject* sequence, guards::SourceId source);

// A raw list.
Ref NewList(std::span<const Ref> items);

// A flat tuple of what a raw container holds: for a dict, each key and then its value.
Ref ContentsOf(PyObject* raw);

// Whether the trace has changed an existing container or iterator.
Maybe<bool> IsChanged(Object& object);

// These take a forced dict, or an instance of a subclass, whose overrides they ignore.
Maybe<Ref> DictFind(Tracer& t, Value dict, Value key);
Done DictStore(Tracer& t, Value dict, Value key, Value value);
Done DictDelete(Tracer& t, Value dict, Value key);  // The key must be present.
Ref DictLength(Tracer& t, Value dict);

// These take a forced list, or an instance of a subclass, whose overrides they ignore.
Done ListAppend(Tracer& t, Value list, Value item);  // Also takes a deque.
Ref ListLength(Tracer& t, Value list);
Ref ListItem(Tracer& t, Value list, Value index);

// These take a forced set, or an instance of a subclass, whose overrides they ignore.
Ref SetContains(Tracer& t, Value set, Value item);
Done SetAdd(Tracer& t, Value set, Value item);

// The name of the dict method that makes a view of this type, or null.
const char* ViewMethod(PyTypeObject* type);

}  // namespace dynamo::tracer
