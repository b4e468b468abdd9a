// From real objects to traced values, and what can be asked of any value: its type and its identity.
#pragma once

#include <Python.h>

#include <string>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// The value of `source`, which is `real` on this call. Guards nothing until it is forced.
Ref Lazy(Tracer& t, PyObject* real, guards::SourceId source);

// A real object that is reached in a way that needs no guard, such as an attribute of an immutable class.
Ref Known(Tracer& t, PyObject* real);

// The value for a class, a module or a C function.
Ref Constant(Tracer& t, PyObject* real);
inline Ref Constant(Tracer& t, PyTypeObject* type) { return Constant(t, bridge::AsObject(type)); }

// The one Object for a real object that can change. Guards its type, and that all its sources agree.
Ref Existing(Tracer& t, PyObject* real, guards::SourceId source);

// Looks at a value. The result is never lazy, and is the Object rather than its payload. Forcing a lazy number or
// string guards its value.
Ref Force(Tracer& t, Value value);

// Forces the items of tuples as well, as a key needs.
Ref ForceDeep(Tracer& t, Value value);

// Real data with the same contents, for C code that checks exact types. Breaks for an object that is not plain data.
Ref Concrete(Tracer& t, Value value);

// The real class of a value. Of a lazy one, guards only that.
PyTypeObject* TypeOf(Tracer& t, Value value);

bool IsSubtype(Tracer& t, PyTypeObject* type, PyTypeObject* base);
inline bool IsA(Tracer& t, Value value, PyTypeObject* base) { return IsSubtype(t, TypeOf(t, value), base); }

// Guards the bases of `type` and returns them, in the order of lookup.
PyObject* ResolutionOrder(Tracer& t, PyTypeObject* type);

// The class that a value stands for, or null, with no failure, if it is not a class.
Maybe<PyTypeObject*> AsClass(Tracer& t, Value value);

// `a is b`.
Maybe<bool> Is(Tracer& t, Value a, Value b);
inline bool IsNone(Tracer& t, Value value) { return TypeOf(t, value) == Py_TYPE(Py_None); }

// Whether `real` is immutable, holds no other object, and compares by value.
bool IsPlainValue(PyObject* real);

// Whether `real` can be a key in guards: a plain value, a class or the like, or a tuple of those.
bool IsPlainKey(PyObject* real);

inline bool IsImmutable(PyTypeObject* type) { return PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) != 0; }

// For messages: "`x`" if the value has a source, else "a list".
std::string Describe(Tracer& t, Value value);

// Raises an exception in the traced program. The format is PyErr_Format's.
Failure Raise(PyObject* type, const char* format, ...);

}  // namespace dynamo::tracer
