#pragma once

#include "absl/status/statusor.h"
#include "bytecode/code.h"

namespace dynamo::bytecode {

// Decodes `parts`. In the result every operand is in range, every jump and handler names an instruction, and control
// cannot run off the end; input for which that does not hold is an InvalidArgument error. The stack is not checked:
// AnalyzeStack() does that.
absl::StatusOr<Code> Decode(const CodeParts& parts);

}  // namespace dynamo::bytecode
