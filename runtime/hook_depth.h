#pragma once

#include <cstddef>

#include "bridge/python/c_stack.h"

namespace dynamo::runtime {

// Counts one hooked call of this thread while it lives. Such a call uses the C stack, so the deepest ones must run
// without the hook, and recursion then goes as far as it does in eager.
class HookDepth {
 public:
  HookDepth() { ++depth; }
  ~HookDepth() { --depth; }
  HookDepth(const HookDepth&) = delete;
  HookDepth& operator=(const HookDepth&) = delete;

  bool exceeded() const { return level_ >= kMaxDepth || bridge::StackRoom() < kRoomToCompile; }

 private:
  static constexpr int kMaxDepth = 150;
  static constexpr size_t kRoomToCompile = 200 << 10;
  static inline thread_local int depth = 0;

  int level_ = depth;
};

}  // namespace dynamo::runtime
