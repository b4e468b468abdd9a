#include "codegen/plan/memory_block.h"

#include <algorithm>
#include <utility>

#include "codegen/plan/idle_objects.h"

namespace dynamo::codegen {
namespace {

// Never destroyed, since other threads may still run plans when the process exits.
IdleObjects<MemoryBlock>& Idle() {
  static auto* const blocks = new IdleObjects<MemoryBlock>;
  return *blocks;
}

}  // namespace

std::unique_ptr<MemoryBlock> MemoryBlock::Borrow() {
  std::unique_ptr<MemoryBlock> block = Idle().Take();
  return block != nullptr ? std::move(block) : std::make_unique<MemoryBlock>();
}

void MemoryBlock::GiveBack(std::unique_ptr<MemoryBlock> block) { Idle().Put(std::move(block)); }

void MemoryBlock::FreeIdle() { Idle().Clear(); }

std::byte* MemoryBlock::Reserve(int64_t bytes) {
  if (memory_ != nullptr && bytes <= capacity_) return memory_.get();
  // Sizes that have grown tend to grow again, and pages that are never touched cost nothing.
  capacity_ = std::max(capacity_ == 0 ? bytes : bytes + bytes / kPageBytes / 4 * kPageBytes, kPageBytes);
  memory_.reset();
  memory_.reset(static_cast<std::byte*>(std::aligned_alloc(kPageBytes, capacity_)));
  return memory_.get();
}

}  // namespace dynamo::codegen
