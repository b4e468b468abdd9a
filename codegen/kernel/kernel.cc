#include "codegen/kernel/kernel.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace dynamo::codegen::kernel {
namespace {

struct Spelling {
  std::string_view name;
  bool defines_value = true;
  bool shows_immediate = false;
};

Spelling SpellingOf(const Instruction& instruction) {
  switch (instruction.opcode) {
      // clang-format off
    case Opcode::kConstant:  return {"constant"};
    case Opcode::kIota:      return {"iota"};
    case Opcode::kBuffer:    return {"buffer", true, true};
    case Opcode::kScratch:   return {"scratch", true, true};
    case Opcode::kStack:     return {"stack", true, true};
    case Opcode::kTable:     return {"table"};
    case Opcode::kTaskBegin: return {"task_begin"};
    case Opcode::kTaskEnd:   return {"task_end"};
    case Opcode::kThread:    return {"thread"};
    case Opcode::kApply:     return {graph::Name(instruction.scalar_op())};
    case Opcode::kFma:       return {"fma"};
    case Opcode::kBitcast:   return {"bitcast"};
    case Opcode::kOffset:    return {"offset"};
    case Opcode::kSplat:     return {"splat"};
    case Opcode::kShuffle:   return {"shuffle"};
    case Opcode::kExchange:  return {"exchange", true, true};
    case Opcode::kLoad:      return {"load"};
    case Opcode::kGather:    return {"gather"};
    case Opcode::kStore:     return {"store", false};
    case Opcode::kScatter:   return {"scatter", false};
    case Opcode::kAtomicAdd: return {"atomic_add", false};
    case Opcode::kBarrier:   return {"barrier", false};
    case Opcode::kPrefetch:  return {"prefetch", false, true};
    case Opcode::kCheck:     return {"check", false, true};
    case Opcode::kLoop:      return {"loop", true, true};
    case Opcode::kCarried:   return {"carried", true, true};
    case Opcode::kEndLoop:   return {"end_loop", false};
    case Opcode::kIf:        return {"if", false};
    case Opcode::kElse:      return {"else", false};
    case Opcode::kEndIf:     return {"end_if", false};
    case Opcode::kResult:    return {"result", true, true};
      // clang-format on
  }
  return {};
}

// Constants are written where they are used, which halves the length of a listing.
std::string OperandText(const Kernel& kernel, ValueId id) {
  const Instruction& definition = kernel.instructions[id];
  if (definition.opcode == Opcode::kConstant) return definition.constant().ToString();
  return absl::StrCat("%", id);
}

std::string Line(const Kernel& kernel, ValueId id) {
  const Instruction& instruction = kernel.instructions[id];
  const Spelling spelling = SpellingOf(instruction);
  std::string line = spelling.defines_value ? absl::StrCat("%", id, ": ", ToString(instruction.type), " = ") : "";
  absl::StrAppend(&line, spelling.name);
  if (spelling.shows_immediate) absl::StrAppend(&line, "<", instruction.immediate, ">");
  for (size_t i = 0; i < instruction.operands.size(); ++i) {
    absl::StrAppend(&line, i == 0 ? " " : ", ", OperandText(kernel, instruction.operands[i]));
  }
  if (!instruction.list.empty()) absl::StrAppend(&line, " [", absl::StrJoin(instruction.list, " "), "]");
  return line;
}

}  // namespace

bool Kernel::CanFail() const {
  return std::ranges::any_of(instructions, [](const Instruction& each) { return each.opcode == Opcode::kCheck; });
}

std::string ToString(Type type) {
  if (type.is_pointer) return absl::StrCat(graph::Name(type.dtype), "*");
  if (type.lanes == 1) return std::string(graph::Name(type.dtype));
  return absl::StrCat(graph::Name(type.dtype), "x", type.lanes);
}

std::string ToString(const Kernel& kernel) {
  std::string text = absl::StrCat("kernel tasks=", kernel.task_count, " scratch=", kernel.scratch_bytes, "\n");
  size_t depth = 1;
  for (ValueId id = 0; id < std::ssize(kernel.instructions); ++id) {
    const Opcode opcode = kernel.instructions[id].opcode;
    if (opcode == Opcode::kConstant) continue;
    if (opcode == Opcode::kElse || opcode == Opcode::kEndIf || opcode == Opcode::kEndLoop) --depth;
    absl::StrAppend(&text, std::string(2 * depth, ' '), Line(kernel, id), "\n");
    if (opcode == Opcode::kElse || opcode == Opcode::kIf || opcode == Opcode::kLoop) ++depth;
  }
  return text;
}

}  // namespace dynamo::codegen::kernel
