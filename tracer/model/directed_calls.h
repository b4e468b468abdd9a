#pragma once

#include <Python.h>

#include "absl/functional/function_ref.h"
#include "tracer/directives.h"
#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// Calls an existing `callable` as its directive says. `as_usual` makes the call as if there were none.
Ref CallAsDirected(Tracer& t, Object& callable, const Directive& directive, Args args,
                   absl::FunctionRef<Ref(Args)> as_usual);

}  // namespace dynamo::tracer
