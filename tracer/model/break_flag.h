// The flag of `error_on_graph_break`. There are two, this thread's and PyTorch's, and either makes a break an error.
// A trace holds back its changes to them as it does those to PyTorch's modes.
#pragma once

#include <Python.h>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// Whether a flag is set at this point of the trace. Guards them as the frame found them.
bool IsBreakAnError(Tracer& t);

// Whether a break would be an error, so that a model may prefer guards that fail often. Ask only if the answer changes
// what is captured.
bool AvoidsBreaks(Tracer& t);

// Models of the functions that read and write either flag.
Ref GetBreakFlag(Tracer& t, PyObject* callee, Args& args);
Ref SetBreakFlag(Tracer& t, PyObject* callee, Args& args);

}  // namespace dynamo::tracer
