// The `__torch_function__` protocol, by which objects that are not tensors take over calls of torch functions.
// Subclasses of Tensor are a break, and no torch-function mode is ever active in a trace.
#pragma once

#include <Python.h>

#include <span>
#include <string_view>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// What `torch.overrides.has_torch_function` says of the values.
Maybe<bool> AnyOverrides(Tracer& t, std::span<const Ref> values);

// Traces the override that a call of the C function `function`, named `name`, goes to. Null if no argument has one.
Maybe<Ref> CallOverride(Tracer& t, PyObject* function, std::string_view name, const Args& args);

}  // namespace dynamo::tracer
