// Operators and the other protocols of the type slots, as CPython's abstract object layer has them.
#pragma once

#include <Python.h>

#include <cstdint>

#include "bytecode/instruction.h"
#include "tracer/state/tracer.h"

namespace dynamo::tracer {

enum class UnaryOperator : uint8_t { kNegative, kPositive, kInvert, kAbsolute };

Ref Binary(Tracer& t, bytecode::BinaryOperator op, Value a, Value b, bool in_place = false);
Ref Unary(Tracer& t, UnaryOperator op, Value value);
// `op` is one of Py_LT to Py_GE.
Ref Compare(Tracer& t, int op, Value a, Value b);
Maybe<bool> Truth(Tracer& t, Value value);
Maybe<bool> Contains(Tracer& t, Value container, Value item);

// May be lazy.
Ref Length(Tracer& t, Value value);
Maybe<Py_hash_t> Hash(Tracer& t, Value value);

Ref GetItem(Tracer& t, Value container, Value key);
// A null `value` deletes.
Done SetItem(Tracer& t, Value container, Value key, Value value);

// These give raw ints, floats and strings.
Ref Index(Tracer& t, Value value);
Ref ToInt(Tracer& t, Value value);
Ref ToFloat(Tracer& t, Value value);
Ref ToStr(Tracer& t, Value value);
Ref ToRepr(Tracer& t, Value value);
Ref Format(Tracer& t, Value value, Value specification);

}  // namespace dynamo::tracer
