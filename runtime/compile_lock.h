#pragma once

namespace dynamo::runtime {

// Holds the one re-entrant lock that every compilation and Reset() take. Cache hits never do. Construct it with the
// GIL, which it releases while it waits. A forked child gets a free lock unless the forking thread held it.
class CompileLock {
 public:
  CompileLock();
  ~CompileLock();
  CompileLock(const CompileLock&) = delete;
  CompileLock& operator=(const CompileLock&) = delete;
};

}  // namespace dynamo::runtime
