#pragma once

#include <Python.h>

#include <initializer_list>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// Really imports a module, by calling `importer` on real arguments, and guards its entry in `sys.modules`. A module's
// body runs once per process, so running it during the trace rather than during the call changes nothing.
Ref ImportWith(Tracer& t, PyObject* importer, std::initializer_list<PyObject*> arguments);

}  // namespace dynamo::tracer
