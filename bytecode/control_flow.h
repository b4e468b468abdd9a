#pragma once

#include "absl/container/inlined_vector.h"
#include "bytecode/code.h"

namespace dynamo::bytecode {

struct Successor {
  int index = 0;
  bool jumps = false;  // Whether the way there is the instruction's jump.
};

// Where control can go from the instruction at `index` unless it raises: the next instruction first, then the jump.
absl::InlinedVector<Successor, 2> SuccessorsOf(const Code& code, int index);

}  // namespace dynamo::bytecode
