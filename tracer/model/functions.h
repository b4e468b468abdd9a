// Python functions: making them, binding their arguments, and their namespaces.
#pragma once

#include <Python.h>

#include <memory>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// Traces a call. That of a generator function gives a generator.
Ref CallFunction(Tracer& t, Object& function, Args args);

// A frame of `function` with its arguments bound, ready to run.
Maybe<std::unique_ptr<Frame>> NewFrame(Tracer& t, Object& function, Args args);

// A function of `code` with the globals of `frame`. Set its other fields with InitField().
Ref NewFunction(Tracer& t, Frame& frame, Value code);

// The dicts in which `frame` looks for names.
Ref Globals(Tracer& t, Frame& frame);
Ref Builtins(Tracer& t, Frame& frame);

// Fills the slots of the free variables from the function's closure.
Done CopyClosure(Tracer& t, Frame& frame);

}  // namespace dynamo::tracer
