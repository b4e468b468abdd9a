// Writes a program as Python.
#pragma once

#include <string>

#include "oracle/programs/syntax_tree.h"

namespace dynamo::oracle::programs {

// The source of a pytest test, with only the definitions that it mentions.
std::string Render(const Program& program);

}  // namespace dynamo::oracle::programs
