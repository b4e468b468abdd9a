// The format of co_linetable, which gives each code unit a source position.

#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "bytecode/instruction.h"

namespace dynamo::bytecode {

// The position of each of `unit_count` units. Units past the end of the table have none.
absl::StatusOr<std::vector<Position>> DecodeLineTable(std::string_view table, int first_line, int unit_count);

// The table that gives the units these positions.
std::string EncodeLineTable(std::span<const Position> positions, int first_line);

}  // namespace dynamo::bytecode
