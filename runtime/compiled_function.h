// The Python callable that Compile() returns. It calls its target with the frame hook on, binds as a method does, and
// has a `__dict__`, in which `__wrapped__` is the original. Needs the GIL.
#pragma once

#include <Python.h>

#include "bridge/python/ref.h"
#include "runtime/evaluator.h"

namespace dynamo::runtime {

// Null, with an exception set, if the type cannot be made.
PyTypeObject* CompiledFunctionType();

// Fills in the policy's root code.
bridge::Ref NewCompiledFunction(PyObject* callable, Policy policy);

Evaluator& EvaluatorOf(PyObject* compiled);
// What it calls: the original, or a function that forwards to an original that has no frame.
PyObject* TargetOf(PyObject* compiled);

}  // namespace dynamo::runtime
