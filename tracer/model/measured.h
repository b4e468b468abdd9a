// Python numbers that the graph computes, such as the result of `item()`. Each is a varying number (see numbers.h) that
// no guard can read, so code that needs its value breaks. An int or a bool is an expression in measured symbols (see
// sizes.h). A float is a 0-d tensor of doubles, and arithmetic on it is recorded.
#pragma once

#include <Python.h>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

inline bool IsMeasured(Value value) {
  const Object* lazy = AsObject(value, Object::Kind::kLazy);
  return lazy != nullptr && lazy->measured;
}

// A lazy number of the type of `example`. The caller says what it is made of.
Ref NewMeasured(Tracer& t, const Ref& example);
// Ends the attempt, because the traced code needs the value of one.
Failure BreakAtMeasured(Tracer& t);

// `tensor.item()`. Null if that cannot be captured.
Maybe<Ref> MeasuredItem(Tracer& t, Object& tensor);

// The result of a builtin `function`, such as `operator.mul`, on numbers of which one is measured. Null, with no
// exception, if it cannot be captured. Where Python would raise, the run fails, and CPython repeats the frame.
Ref OnMeasured(Tracer& t, PyObject* function, const Args& args);

// A 0-d tensor whose `item()` is this measured number.
Ref TensorOfMeasured(Tracer& t, Value number);

// Takes in the symbols that the recorder has made during a call. Breaks if the call could only be recorded for one
// value of a measured symbol.
Done AdoptMeasuredSymbols(Tracer& t);

}  // namespace dynamo::tracer
