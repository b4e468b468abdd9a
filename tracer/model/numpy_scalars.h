// NumPy as a calculator: `1 / np.sqrt(head_size)` is a constant of the trace. Arrays have no model.
#pragma once

#include <Python.h>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// Whether an existing `callable` is one of NumPy's pure functions, or a method of its numbers. Imports nothing.
bool IsPureNumpyFunction(const Object& callable);

// Really calls it. Breaks unless `trace_numpy` is on, the arguments are constants and the result is a number.
Ref FoldNumpyCall(Tracer& t, const Object& callable, Args args);

}  // namespace dynamo::tracer
