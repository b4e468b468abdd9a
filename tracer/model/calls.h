// Calls. Python functions are traced; C functions need a model (builtins/registry.h), or the trace breaks.
#pragma once

#include <Python.h>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

Ref Call(Tracer& t, Value callable, Args args);

// Calls what Lookup() found on the type of `self`.
Ref CallMethod(Tracer& t, Value attribute, Value self, Args args);

// Calls a special method, which is looked up on the type alone. Null if there is none.
Maybe<Ref> CallSpecial(Tracer& t, Value self, PyObject* name, Args args = {});

// Takes in the new reference, or the failure, that C code returned when given traced values.
Ref Native(Tracer& t, PyObject* result);

// Really calls a C function on traced values. It must reach Objects only through their slots.
Ref CallNatively(Tracer& t, PyObject* function, const Args& args);

// Replaces each positional argument from `first` on with `convert` of it.
Done ConvertArguments(Tracer& t, Args& args, Ref (*convert)(Tracer&, Value), size_t first = 0);
Done ConvertKeywords(Tracer& t, Args& args, Ref (*convert)(Tracer&, Value));

// Adds the items of a mapping as keywords, replacing those of the same name.
Done AddKeywords(Tracer& t, Value mapping, Args& args);

// A raw dict of the keywords.
Ref KeywordDict(const Args& args);

// Lets CPython make a call that will raise TypeError, in its own words.
inline Failure BadCall(Tracer& t) { return t.Break(Reason::kRaises, "TypeError"); }

// Breaks at a call of a C function that has no model, or none for these arguments.
Failure Unmodelled(Tracer& t, PyObject* function);

}  // namespace dynamo::tracer
