// Varying Python numbers (see numbers.h) as operands of tensor operations. Where a 0-d tensor would mean the same, the
// number is passed as one. It is then an input of the graph, and a new value needs no new compilation.
#pragma once

#include <Python.h>

#include <string_view>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// A 0-d tensor with the value of an int or a float, whether that is constant, varying or measured. Null, with no
// exception, if a varying one does not fit the dtype.
Ref NumberAsTensor(Tracer& t, Value number, PyObject* dtype);

// Rewrites the arguments of a call of the torch function or method `name`.
Done LiftVaryingOperands(Tracer& t, PyObject* function, std::string_view name, Args& args);

// `tensor[index]` for an existing tensor and a varying index, or null. The guards take the view, which is an input.
Maybe<Ref> RowAtVaryingIndex(Tracer& t, PyObject* get_item, const Args& args);

// Takes a varying fill value out of the arguments of `full` or the like, and leaves a zero. Null if there is none.
Ref TakeVaryingFill(Tracer& t, std::string_view name, Args& args);

}  // namespace dynamo::tracer
