// The Python callable that Compile() returns. It calls its target with the frame hook on, binds as a method does, and
// has a `__dict__`, in which `__wrapped__` is the original. Needs the GIL.
#pragma once

#include <Python.h>

#include "bridge/python/ref.h"
#include "runtime/dynamo.h"

namespace dynamo::runtime {

// Null, with an exception set, if the type cannot be made.
PyTypeObject* CompiledFunctionType();

bridge::Ref NewCompiledFunction(PyObject* callable, CompileOptions options);

}  // namespace dynamo::runtime
