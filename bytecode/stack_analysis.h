#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "bytecode/code.h"

namespace dynamo::bytecode {

// What the bytecode alone says about a value on the stack.
enum class StackKind : uint8_t {
  kObject,
  kNull,
  kMaybeNull,  // Half of a loaded method, or a variable that a comprehension has set aside.
  kLasti,      // The int that a handler with `push_lasti` received.
};

// From the bottom to the top.
using Stack = std::vector<StackKind>;

struct StackAnalysis {
  // The stack on entry to each instruction, or nothing where the instruction is unreachable.
  std::vector<std::optional<Stack>> before;
  int max_depth = 0;
};

// Follows every path, those through handlers included. Returns InvalidArgument if `code` is malformed, the stack
// underflows, two paths meet with different depths, or NULL can reach an instruction that needs an object.
absl::StatusOr<StackAnalysis> AnalyzeStack(const Code& code);

// Applies the instruction's effect to `stack`, which must be deep enough. For `jumps`, see StackEffectOf().
void ApplyStackEffect(const Instruction& in, bool jumps, Stack& stack, Version version = Version::k312);

// Turns `stack`, which must be deep enough, into the one that `handler` receives.
void Unwind(const Handler& handler, Stack& stack);

}  // namespace dynamo::bytecode
