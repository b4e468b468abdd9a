#pragma once

#include <Python.h>

#include "bytecode/instruction.h"

namespace dynamo::tracer {

// Follows a trace, for logs. It is called with the GIL, and must leave the pending exception, if any, as it is.
class TraceObserver {
 public:
  virtual ~TraceObserver() = default;
  // Before each instruction. `depth` is 0 in the compiled frame, 1 in its callees, and so on.
  virtual void BeforeInstruction(PyCodeObject* code, const bytecode::Instruction& instruction, int depth) = 0;
};

}  // namespace dynamo::tracer
