// Honours the wrappers that `disable` and `torch.compile` make, by the attributes that they carry. Needs the GIL.
#pragma once

#include <Python.h>

#include "bridge/python/frame_hook.h"

namespace dynamo::runtime {

// Runs a frame that is not compiled. If it is a disabling wrapper's, the function that it wraps is not compiled either,
// nor, unless it is marked as not recursive, anything that this calls. If it is a `torch.compile` wrapper's, the
// original is called instead.
PyObject* RunSkipped(bridge::PendingFrame& frame);

// Whether a wrapper that is not recursive is calling `function`. It is true once for each such call.
bool TakeDisabledCall(PyObject* function);

// The Python function that a call of `callable` is meant to run: itself, a method's, a module's `forward` or an
// object's
// `__call__`. Null, with no error set, if there is none. Borrowed from `callable` or its class.
PyObject* FunctionBehind(PyObject* callable);

}  // namespace dynamo::runtime
