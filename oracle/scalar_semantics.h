// What each scalar op computes, written as plainly as it can be.

#pragma once

#include "graph/dtype.h"
#include "graph/scalar.h"
#include "oracle/element.h"

namespace dynamo::oracle {

// Any op but a cast or a select, on operands of `dtype`. Floats are computed in double precision, whatever the dtype,
// and integers wrap at the dtype's width. A unary op ignores `b`.
Number Evaluate(graph::ScalarOp op, graph::DType dtype, Number a, Number b);

}  // namespace dynamo::oracle
