// Python numbers that change from call to call (see NumberHistory). They stay lazy: arithmetic on them makes new
// sources, which the guards compute on each call, and only a branch or a use as a size guards a value.
#pragma once

#include <Python.h>

#include <string_view>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

bool IsVarying(Tracer& t, Value value);

bool IsReachedThroughModule(Tracer& t, guards::SourceId source);

// Whether all the values are ints, floats or bools, and one is varying.
bool AreVaryingNumbers(Tracer& t, const Args& args);

// The lazy result of the pure C `function` on values that are plain or have sources. Null, with no exception, if it
// raises on this call. `pattern` names the result, as for GuardSet::Call.
Ref Computed(Tracer& t, PyObject* function, const Args& args, std::string_view pattern);

// An `id()` as a varying int. Breaks if the object is one that the trace made, whose address is not known.
Ref NumberOfAddress(Tracer& t, const Object& address);

// `key`, forced for use in `container`. An existing one may hold addresses as ints, so there an `id()` is its number.
Ref KeyFor(Tracer& t, Value container, Value key);

}  // namespace dynamo::tracer
