// Ints that are symbolic sizes. Each is a varying number (see numbers.h) that also has an expression in the recorder's
// symbols. Arithmetic on those costs the guards nothing, a branch on one becomes a condition of the recorder's context,
// and PyTorch's functions get it as a SymInt.
#pragma once

#include <Python.h>

#include <optional>

#include "graph/size.h"
#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// Makes the lazy int `number`, whose value lies in `range`, a new symbol.
graph::Size AddSymbol(Tracer& t, Object& number, graph::Range range);

// A raw int if the size is known to be a constant.
Ref SizeValue(Tracer& t, graph::Size size);

inline bool IsSymbolic(Value value) {
  const Object* lazy = AsObject(value, Object::Kind::kLazy);
  return lazy != nullptr && (lazy->size || lazy->condition);
}

// The expression for an int. One that is varying becomes a symbol if need be, and any other is guarded. Empty if it
// is not an int, or too large.
Maybe<std::optional<graph::Size>> AsSize(Tracer& t, Value value);

// The result of the builtin `function`, such as `operator.add`, if the arguments are symbolic sizes and constants and
// the result is a size or a condition. Otherwise null, with no exception.
Ref OnSizes(Tracer& t, PyObject* function, const Args& args);

// The plain value of a symbolic size or condition, on which the trace relies from now on.
Ref DecideSymbolic(Tracer& t, const Object& lazy);

// Has the next attempt keep the symbols of `size` constant. Returns whether there were any.
bool LearnToAvoid(Tracer& t, graph::Size size);

// Guards the recorder's conditions. Call it last.
void ExpectSizes(Tracer& t);

}  // namespace dynamo::tracer
