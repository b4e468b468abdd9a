// Functions made by `torch.jit.script` or `torch.jit.trace`. TorchScript's own interpreter runs them on stand-ins, so
// they keep its semantics where those differ from their Python source's. Needs the GIL.
#pragma once

#include <Python.h>

#include "bridge/python/ref.h"

namespace dynamo::tracer {

// Whether `callable` is such a function, and does nothing but compute and call ops that can be recorded. Sets no error.
bool IsRecordableScript(PyObject* callable);

// Calls it, leaving no mark on its profiling state. `kwargs` may be null. Null, with the Python error set, on failure.
bridge::Ref CallScript(PyObject* function, PyObject* args, PyObject* kwargs);

}  // namespace dynamo::tracer
