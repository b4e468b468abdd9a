#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "bridge/python/ref.h"

namespace dynamo::runtime {

enum class Level : uint8_t { kDebug = 10, kInfo = 20, kWarning = 30 };

// Writes to Python's logger "cdynamo.<topic>", calling `message` only if that level is enabled. Needs the GIL and no
// frame hook. Never fails, and leaves a pending exception as it is.
void Log(const char* topic, Level level, absl::FunctionRef<std::string()> message);
bool IsLogged(const char* topic, Level level);

// Sets the pending exception aside, for work that must not fail. One that the work leaves is reported as unraisable.
class ErrorShield {
 public:
  ErrorShield() = default;
  ~ErrorShield();
  ErrorShield(const ErrorShield&) = delete;
  ErrorShield& operator=(const ErrorShield&) = delete;

  // Null if there was none.
  PyObject* pending() const { return pending_.get(); }

 private:
  bridge::Ref pending_ = bridge::TakeException();
};

}  // namespace dynamo::runtime
