// The one way that kernels reach other threads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/functional/function_ref.h"

namespace dynamo::codegen::cpu {

// A pool of threads, as two C functions, so that a host such as PyTorch can lend its own.
struct ThreadPool {
  using Body = void (*)(int64_t begin, int64_t end, void* context);

  // How many threads `run` would use now.
  int (*thread_count)();
  // Calls `body` on disjoint ranges that cover [begin, end), each of at least `grain` items where possible, and
  // returns when all are done.
  void (*run)(int64_t begin, int64_t end, int64_t grain, Body body, void* context);
};

// Replaces the process's pool, which is oneTBB's at first. `pool` must outlive its use; null restores oneTBB.
void SetThreadPool(const ThreadPool* pool);

// The pool that the process has at first, whichever it has now.
const ThreadPool& OwnThreadPool();

// Whether this process came from fork(). Thread pools do not survive that, so such a process works serially.
bool IsForkedChild();

// How many threads ParallelFor would use now.
int ThreadCount();

// Where part `i` starts, when `count` is cut into `parts` of nearly equal length.
constexpr int64_t StartOf(int64_t i, int64_t count, int64_t parts) {
  return count / parts * i + std::min(i, count % parts);
}

// Cuts [0, count) into min(count, ThreadCount(), max_workers) contiguous ranges of nearly equal length, and calls
// `body(begin, end, worker)` on each, in parallel. `worker` numbers the ranges from 0, so it can pick scratch memory.
// A single range runs on the calling thread. Safe to call from several threads at once; `body` must not throw.
void ParallelFor(int64_t count, int max_workers, absl::FunctionRef<void(int64_t, int64_t, int)> body);

}  // namespace dynamo::codegen::cpu
