// PyTorch's intra-op thread pool. Nothing here needs the GIL.
#pragma once

#include <cstdint>

namespace dynamo::bridge {

// Whether the pool can be reached. The functions below require it.
bool HasTorchThreadPool();

// What torch.get_num_threads() gives on this thread.
int TorchThreadCount();

// Calls `body` on disjoint ranges that cover [begin, end), of at least `grain` items where possible, and returns when
// all are done.
void TorchParallelFor(int64_t begin, int64_t end, int64_t grain, void (*body)(int64_t, int64_t, void*), void* context);

}  // namespace dynamo::bridge
