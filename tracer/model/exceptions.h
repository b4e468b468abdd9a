// Exceptions of the traced program. Each is an Object whose payload, a real builtin exception, is what travels in
// CPython's error indicator, so C code raises and catches them as usual.
#pragma once

#include <Python.h>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// Whether the traced program is raising an instance of the builtin class `type`.
bool IsPending(Tracer& t, PyObject* type);
// The same, and clears it if so.
bool Catch(Tracer& t, PyObject* type);

// Clears the pending exception and returns its Object. Fails if it is not the traced program's to handle.
Ref TakeRaised(Tracer& t);

// An exception instance for an instance or a class.
Ref Instantiate(Tracer& t, Value exception);
// The `raise` statement, which sets the context. `cause` may be null.
Failure RaiseValue(Tracer& t, Value exception, Value cause);
// Makes an instance the pending exception, as it is.
Failure Reraise(Tracer& t, Value exception);
// Raises the StopIteration that carries a generator's result.
Failure RaiseStop(Tracer& t, Value result);

// Sets an attribute of the builtin exception that has just been raised.
Failure Annotate(const char* attribute, Value value);

// `exception` may be null.
void SetHandled(Tracer& t, Ref exception);
// The exception being handled, or None.
Ref Handled(Tracer& t);

// Whether `except pattern:` catches `exception`.
Maybe<bool> Matches(Tracer& t, Value exception, Value pattern);

Ref NewTraceback(Tracer& t);
Ref ReadExceptionField(Tracer& t, Object& exception, PyObject* descriptor);
Done WriteExceptionField(Tracer& t, Object& exception, PyObject* descriptor, Value value);

}  // namespace dynamo::tracer
