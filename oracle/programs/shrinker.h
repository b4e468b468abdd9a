// Makes programs smaller, keeping them well typed.
#pragma once

#include <vector>

#include "oracle/programs/syntax_tree.h"

namespace dynamo::oracle::programs {

// The programs that are one step simpler, boldest first: without an option, a call, a change or a statement, with a
// block in place of its statement, or with a simpler expression. Repeating this always ends.
std::vector<Program> SmallerPrograms(const Program& program);

}  // namespace dynamo::oracle::programs
