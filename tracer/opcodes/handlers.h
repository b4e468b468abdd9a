// A handler is an instruction's stack effect plus calls into the object model. One that fails may leave the stack in
// any state: an exception handler cuts it, and a break starts the trace again.
#pragma once

#include <array>

#include "bytecode/instruction.h"
#include "tracer/code.h"
#include "tracer/state/tracer.h"

namespace dynamo::tracer {

using bytecode::Instruction;
using bytecode::Op;

using Handler = Done (*)(Tracer& t, Frame& frame, const Instruction& in);

class HandlerTable {
 public:
  Handler& operator[](Op op) { return handlers_[static_cast<size_t>(op)]; }
  Handler operator[](Op op) const { return handlers_[static_cast<size_t>(op)]; }

 private:
  std::array<Handler, 256> handlers_{};
};

// Pushes a result, or passes its failure on.
inline Done Push(Frame& frame, Ref result) {
  if (!result) return Failure{};
  frame.Push(std::move(result));
  return kDone;
}

// Pushes it with NULL, ready for a call.
inline Done PushCallable(Frame& frame, Ref callable) {
  if (!callable) return Failure{};
  if (!bytecode::NullLiesAbove(kBytecodeVersion)) frame.Push({});
  frame.Push(std::move(callable));
  if (bytecode::NullLiesAbove(kBytecodeVersion)) frame.Push({});
  return kDone;
}

// A compiled call keeps the frame's values alive to its end, so CPython drops one whose death could be seen.
Done RequireQuietDeath(Tracer& t, const Ref& value);

// One for each file of this directory.
void AddVariableHandlers(HandlerTable& table);
void AddOperatorHandlers(HandlerTable& table);
void AddContainerHandlers(HandlerTable& table);
void AddCallHandlers(HandlerTable& table);
void AddControlFlowHandlers(HandlerTable& table);
void AddExceptionHandlers(HandlerTable& table);
void AddPatternHandlers(HandlerTable& table);
void AddImportHandlers(HandlerTable& table);

}  // namespace dynamo::tracer
