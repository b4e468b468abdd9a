#include "bridge/torch/thread_pool.h"

#include "bridge/torch/internals.h"

namespace dynamo::bridge {

using internal::fast;

bool HasTorchThreadPool() { return fast.threads.count != nullptr; }

int TorchThreadCount() {
  uint32_t count = 1;
  fast.threads.count(&count);
  return static_cast<int>(count);
}

void TorchParallelFor(int64_t begin, int64_t end, int64_t grain, void (*body)(int64_t, int64_t, void*), void* context) {
  // The status only reports exceptions from `body`, which throws none.
  fast.threads.parallel_for(begin, end, grain, body, context);
}

}  // namespace dynamo::bridge
