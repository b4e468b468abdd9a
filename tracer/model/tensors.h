// Tensors. PyTorch's own C functions run on the recorder's stand-ins, which turns them into graph nodes.
#pragma once

#include <Python.h>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// `function` satisfies IsRecordable().
Ref CallTorch(Tracer& t, PyObject* function, Args args);

Ref ReadTensorField(Tracer& t, Object& tensor, PyObject* descriptor);

}  // namespace dynamo::tracer
