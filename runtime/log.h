#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"

namespace dynamo::runtime {

enum class Level : uint8_t { kDebug = 10, kInfo = 20, kWarning = 30 };

// Writes to Python's logger "cdynamo.<topic>", calling `message` only if that level is enabled. Needs the GIL, no frame
// hook and no pending exception. Never fails.
void Log(const char* topic, Level level, absl::FunctionRef<std::string()> message);

}  // namespace dynamo::runtime
