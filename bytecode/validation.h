#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "bytecode/code.h"

namespace dynamo::bytecode {

// Checks that operands, targets and handlers are in range, that jumps go the way their Op says, and that control cannot
// run off the end. Code that passes can be indexed by its own contents without further checks.
absl::Status Validate(const Code& code);

// An InvalidArgument error that names the instruction at `index`.
absl::Status InstructionError(const Code& code, int index, std::string_view problem);

}  // namespace dynamo::bytecode
