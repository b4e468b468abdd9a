// What the files that model PyTorch's functions share.
#pragma once

#include <Python.h>

#include <vector>

#include "tracer/builtins/registry.h"

namespace dynamo::tracer {

// For the model of a Python function: traces the function's own body after all.
Ref TraceBody(Tracer& t, PyObject* callee, Args args);
// The arguments of a call of the Python function `function`, by position, with `*args` as one tuple at the end.
Maybe<std::vector<Ref>> BindParameters(Tracer& t, Value function, Args args);

// Whether autograd is watching the operations that the trace records.
bool IsRecordingGradients(const Tracer& t);
// Sets the grad mode, and keeps any exception that the traced program is raising.
Done SetGradMode(Tracer& t, bool enabled);

// AddTorchModels() calls these.
void AddModeModels(Registry& registry);
void AddTensorNumberModels(Registry& registry);
void AddAutogradModels(Registry& registry);
void AddAutogradFunctionModels(Registry& registry);
void AddHigherOrderModels(Registry& registry);

// `int(tensor)` or `float(tensor)` under `capture_scalar_outputs`. Otherwise null.
Maybe<Ref> NumberInTensor(Tracer& t, PyObject* type, const Args& args);

}  // namespace dynamo::tracer
