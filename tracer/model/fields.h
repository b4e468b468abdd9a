// The state that C descriptors expose: instance dicts, `__slots__`, cells, and the members of builtin objects.
#pragma once

#include <Python.h>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// The `__dict__` of a forced value or of a class, or null if it has none.
Maybe<Ref> InstanceDict(Tracer& t, Value owner);
Ref ClassDict(Tracer& t, PyTypeObject* type);

// Reads a member or getset `descriptor` of a forced value. Null if the field is empty. `label` names its source.
Maybe<Ref> ReadField(Tracer& t, Value owner, PyObject* descriptor, const char* label = nullptr);
// A null `value` deletes.
Done WriteField(Tracer& t, Value owner, PyObject* descriptor, Value value);
// Sets a field of an object that the trace is making, with no checks.
void InitField(Object& object, PyObject* descriptor, Ref value);

// The descriptor for a literal attribute name of a builtin class.
#define CD_FIELD(type, name)                                                                             \
  ([] {                                                                                                  \
    static PyObject* const field = ::dynamo::bridge::LookupInType(type, ::dynamo::bridge::Intern(name)); \
    return field;                                                                                        \
  }())

// A null `contents` is an empty cell.
Ref NewCell(Tracer& t, Ref contents);
Maybe<Ref> ReadCell(Tracer& t, Value cell, const char* name);
Done WriteCell(Tracer& t, Value cell, Value contents);

}  // namespace dynamo::tracer
