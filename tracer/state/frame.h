#pragma once

#include <cstdint>
#include <vector>

#include "tracer/state/value.h"

namespace dynamo::tracer {

struct DecodedCode;

// A frame of the traced program. Slots and stack entries are traced values, or null where CPython has NULL.
struct Frame {
  enum class State : uint8_t { kFresh, kRunning, kSuspended, kFinished };

  Value Top(size_t depth = 1) const { return stack[stack.size() - depth]; }
  void Push(Ref value) { stack.push_back(std::move(value)); }
  Ref Pop() {
    Ref top = std::move(stack.back());
    stack.pop_back();
    return top;
  }
  // The top `count` values, bottom first.
  std::vector<Ref> Pop(size_t count) {
    const auto first = stack.end() - static_cast<ptrdiff_t>(count);
    std::vector<Ref> values(std::make_move_iterator(first), std::make_move_iterator(stack.end()));
    stack.erase(first, stack.end());
    return values;
  }

  const DecodedCode* code = nullptr;
  Ref function;
  Ref globals;   // Read on first use.
  Ref builtins;  // Read on first use.
  Ref names;     // The namespace of a class body.
  std::vector<Ref> slots;
  std::vector<Ref> stack;
  int index = 0;  // The instruction that is running, or at which a generator is suspended.
  int next = 0;
  State state = State::kFresh;
  int open_handlers = 0;  // The `except` and `finally` blocks that the trace has entered and not left.
  Ref handled;            // The exception that a suspended generator was handling.
};

}  // namespace dynamo::tracer
