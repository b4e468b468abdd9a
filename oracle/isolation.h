// Runs code that may crash or hang.

#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace dynamo::oracle {

// Runs `body` in a forked child and returns its status. A signal, an early exit or running for longer than `seconds`
// becomes an Aborted error. Call it only while the process has one thread.
absl::Status RunIsolated(absl::FunctionRef<absl::Status()> body, unsigned seconds);

}  // namespace dynamo::oracle
