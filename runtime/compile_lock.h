#pragma once

#include <chrono>

namespace dynamo::runtime {

// Holds the one re-entrant lock that every compilation and Reset() take. Cache hits never do. Construct it with the
// GIL, which it releases while it waits. A forked child gets a free lock unless the forking thread held it.
class CompileLock {
 public:
  CompileLock();
  ~CompileLock();
  CompileLock(const CompileLock&) = delete;
  CompileLock& operator=(const CompileLock&) = delete;

  // For a holder that has no scope. A negative timeout waits for ever.
  // Release() returns false if the calling thread does not hold the lock.
  static bool TryAcquire(std::chrono::microseconds timeout);
  static bool Release();
};

}  // namespace dynamo::runtime
