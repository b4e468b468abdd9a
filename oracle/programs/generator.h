// Grows random programs from the grammar.
#pragma once

#include <cstdint>

#include "oracle/programs/syntax_tree.h"

namespace dynamo::oracle::programs {

// The same program for a seed on every platform. `size`, from 0 to 100, bounds the numbers of statements and calls.
Program RandomProgram(std::uint64_t seed, int size);

}  // namespace dynamo::oracle::programs
