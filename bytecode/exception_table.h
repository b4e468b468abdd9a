// The format of co_exceptiontable, which gives each code unit a handler. Here a handler's target counts units.

#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "bytecode/instruction.h"

namespace dynamo::bytecode {

// The handler of each of `unit_count` units.
absl::StatusOr<std::vector<std::optional<Handler>>> DecodeExceptionTable(std::string_view table, int unit_count);

// The table that gives the units these handlers.
std::string EncodeExceptionTable(std::span<const std::optional<Handler>> handlers);

}  // namespace dynamo::bytecode
