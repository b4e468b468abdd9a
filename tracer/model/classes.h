// `isinstance` and `issubclass`.
#pragma once

#include <Python.h>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// `classes` is a class, a union or a tuple of those. A metaclass's own check is traced.
Maybe<bool> IsInstance(Tracer& t, Value value, Value classes);
Maybe<bool> IsSubclass(Tracer& t, Value derived, Value classes);

// What `type.__instancecheck__` does.
Maybe<bool> IsRealInstance(Tracer& t, Value value, PyTypeObject* type);

// What `ABCMeta.__subclasscheck__` does. Guarded against later registrations.
Maybe<bool> IsVirtualSubclass(Tracer& t, PyTypeObject* derived, PyTypeObject* base);

}  // namespace dynamo::tracer
