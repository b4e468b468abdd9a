#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

namespace dynamo::codegen {

// Memory for an arena, aligned to a page. Plans that run one after another, such as the pieces of a forward and a
// backward pass, take turns with the same large block, so together they need no more than the largest of them.
class MemoryBlock {
 public:
  static constexpr int64_t kPageBytes = 4096;

  // An idle block, or else an empty one. These three are thread-safe.
  static std::unique_ptr<MemoryBlock> Borrow();
  static void GiveBack(std::unique_ptr<MemoryBlock> block);
  static void FreeIdle();

  // Makes room for `bytes`, a number of pages, and may lose the contents. Null if there is no memory.
  std::byte* Reserve(int64_t bytes);

 private:
  std::unique_ptr<std::byte, decltype(&std::free)> memory_{nullptr, &std::free};
  int64_t capacity_ = 0;
};

}  // namespace dynamo::codegen
