#pragma once

#include <Python.h>

namespace dynamo::runtime {

// Adds the class `CallbackHandler`, a callbacks::CallbackHandler of Python callables, to `module`. Returns false with
// an exception set on failure.
bool AddCallbackHandler(PyObject* module);

}  // namespace dynamo::runtime
