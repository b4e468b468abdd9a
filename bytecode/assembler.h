#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "bytecode/code.h"

namespace dynamo::bytecode {

// Encodes `code` for its version of CPython, with the prefixes, caches and tables that the compiler would give it, but
// none of the compiler's shortcuts, such as a word that loads two variables. If `offsets` is given, it receives each
// instruction's byte offset.
//
// Returns InvalidArgument if an operand or target is out of range, a jump goes the wrong way for its Op (only the two
// backward jumps go backward, and 3.11's conditional ones), the version lacks an Op, or AnalyzeStack() fails.
absl::StatusOr<CodeParts> Assemble(const Code& code, std::vector<int>* offsets = nullptr);

}  // namespace dynamo::bytecode
