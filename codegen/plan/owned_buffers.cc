#include "codegen/plan/owned_buffers.h"

#include <sys/mman.h>

#include "codegen/plan/arena.h"

namespace dynamo::codegen {

bool OwnedBuffers::Add(int64_t bytes) {
  constexpr int64_t kHugePageBytes = 2 << 20;
  const bool is_large = bytes >= kHugePageBytes;
  void* address = nullptr;
  if (posix_memalign(&address, is_large ? kHugePageBytes : kArenaAlignment, bytes + 1) != 0) return false;
  if (is_large) madvise(address, bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
  owners_.emplace_back(address, &std::free);
  addresses_.push_back(address);
  return true;
}

void OwnedBuffers::Free(size_t number) {
  owners_[number].reset();
  addresses_[number] = nullptr;
}

}  // namespace dynamo::codegen
