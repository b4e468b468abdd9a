#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "bytecode/code.h"

namespace dynamo::bytecode {

// Encodes `code`, with the prefixes, caches, tables and stack size that CPython's compiler would give it. If `offsets`
// is given, it receives each instruction's byte offset.
//
// Returns InvalidArgument if an operand or target is out of range, a jump goes the wrong way for its Op (only the two
// backward jumps go backward), or AnalyzeStack() fails.
absl::StatusOr<CodeParts> Assemble(const Code& code, std::vector<int>* offsets = nullptr);

}  // namespace dynamo::bytecode
