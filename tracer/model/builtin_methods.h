#pragma once

#include <Python.h>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// Calls a method descriptor or a slot wrapper that has no model of its own. Those of builtin containers, numbers and
// strings really run, on a raw object or a payload, so their behaviour and their errors are CPython's.
Ref CallBuiltinMethod(Tracer& t, PyObject* descriptor, Args args);

// What `dict.update` and `**` read from: the payload, where CPython would pass over a subclass's overrides.
Ref MergeSource(Tracer& t, Value mapping);

}  // namespace dynamo::tracer
