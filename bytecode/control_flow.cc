#include "bytecode/control_flow.h"

namespace dynamo::bytecode {

absl::InlinedVector<Successor, 2> SuccessorsOf(const Code& code, int index) {
  const Instruction& in = code.instructions[index];
  absl::InlinedVector<Successor, 2> successors;
  if (FallsThrough(in.op)) successors.push_back({.index = index + 1});
  if (HasTarget(in.op)) successors.push_back({.index = JumpSuccessor(in), .jumps = true});
  return successors;
}

}  // namespace dynamo::bytecode
