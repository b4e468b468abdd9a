// Making instances of classes.
#pragma once

#include <Python.h>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// What `type.__call__` does: `__new__`, then `__init__`.
Ref Construct(Tracer& t, PyTypeObject* type, Args args);

// `base.__new__(cls, ...)` for a C type `base`.
Ref Allocate(Tracer& t, PyTypeObject* base, Args args);

// The C type whose `__new__` can make instances of `type`.
PyTypeObject* AllocatingBase(PyTypeObject* type);

// An instance of a C type that is rebuilt as `type(*parts)`.
Ref NewMade(Tracer& t, PyTypeObject* type, std::vector<Ref> parts);

}  // namespace dynamo::tracer
