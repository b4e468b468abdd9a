#include "bytecode/stack_analysis.h"

#include <algorithm>
#include <utility>

#include "bytecode/control_flow.h"
#include "bytecode/validation.h"

namespace dynamo::bytecode {
namespace {

// Far above what CPython's compiler produces. It bounds the memory that malformed code can make the analysis take.
constexpr int kMaxDepth = 1 << 16;

bool MayBeNull(StackKind kind) { return kind == StackKind::kNull || kind == StackKind::kMaybeNull; }

StackKind Join(StackKind a, StackKind b) {
  if (a == b) return a;
  return MayBeNull(a) || MayBeNull(b) ? StackKind::kMaybeNull : StackKind::kObject;
}

// The kind of the one value that `in` pushes which need not be an object.
StackKind OddPushed(const Instruction& in) {
  if (in.op == Op::kPushNull || in.push_null) return StackKind::kNull;
  return in.op == Op::kLoadFastAndClear || in.is_method ? StackKind::kMaybeNull : StackKind::kObject;
}

// What keeps `in` from running on `stack`, if anything.
std::string_view StackProblem(const Instruction& in, const Stack& stack, Version version) {
  const auto [pops, pushes, peeks] = StackEffectOf(in);
  const int depth = static_cast<int>(stack.size());
  if (pops + peeks > depth) return "underflows the stack";
  if (depth - pops + pushes > kMaxDepth) return "overflows the stack";
  if (in.handler && in.handler->depth > depth) return "has a handler that is deeper than the stack";
  int nullable = -1;  // Among the operands.
  if (in.op == Op::kCall || in.op == Op::kCallFunctionEx) nullable = NullLiesAbove(version) ? 1 : 0;
  if (in.op == Op::kStoreFast || (in.op == Op::kPopTop && version >= Version::k314)) nullable = 0;
  if (in.op == Op::kCopy && MayBeNull(stack[depth - in.arg])) return "may be given NULL";
  const bool ends_in_nullable = in.op == Op::kCallFunctionEx && in.arg % 2 != 0 && version >= Version::k314;
  for (int operand = 0; operand < pops - int{ends_in_nullable}; ++operand) {
    if (operand != nullable && MayBeNull(stack[depth - pops + operand])) return "may be given NULL";
  }
  return "";
}

class StackAnalyzer {
 public:
  explicit StackAnalyzer(const Code& code) : code_(code) { analysis_.before.resize(code.instructions.size()); }

  absl::StatusOr<StackAnalysis> Run() && {
    absl::Status status = Reach(0, {});
    while (status.ok() && !pending_.empty()) {
      const int index = pending_.back();
      pending_.pop_back();
      status = Visit(index);
    }
    if (!status.ok()) return status;
    return std::move(analysis_);
  }

 private:
  absl::Status Visit(int index) {
    const Instruction& in = code_.instructions[index];
    const Stack before = *analysis_.before[index];
    if (const std::string_view problem = StackProblem(in, before, code_.info.version); !problem.empty()) {
      return InstructionError(code_, index, problem);
    }
    absl::Status status;
    if (in.handler) {
      Stack stack = before;
      Unwind(*in.handler, stack);
      status = Reach(in.handler->target, std::move(stack));
    }
    for (const Successor successor : SuccessorsOf(code_, index)) {
      Stack stack = before;
      ApplyStackEffect(in, successor.jumps, stack, code_.info.version);
      status.Update(Reach(successor.index, std::move(stack)));
    }
    return status;
  }

  // Notes that control arrives at `index` with `stack`, and schedules a visit if that is news.
  absl::Status Reach(int index, Stack stack) {
    std::optional<Stack>& known = analysis_.before[index];
    if (known) {
      if (known->size() != stack.size()) return InstructionError(code_, index, "is reached with two stack depths");
      std::transform(stack.begin(), stack.end(), known->begin(), stack.begin(), Join);
      if (stack == *known) return absl::OkStatus();
    }
    analysis_.max_depth = std::max(analysis_.max_depth, static_cast<int>(stack.size()));
    known = std::move(stack);
    pending_.push_back(index);
    return absl::OkStatus();
  }

  const Code& code_;
  StackAnalysis analysis_;
  std::vector<int> pending_;
};

}  // namespace

absl::StatusOr<StackAnalysis> AnalyzeStack(const Code& code) {
  if (absl::Status status = Validate(code); !status.ok()) return status;
  return StackAnalyzer(code).Run();
}

void ApplyStackEffect(const Instruction& in, bool jumps, Stack& stack, Version version) {
  if (in.op == Op::kSwap) return std::swap(stack.back(), stack[stack.size() - in.arg]);
  if (in.op == Op::kCopy) return stack.push_back(stack[stack.size() - in.arg]);
  const StackEffect effect = StackEffectOf(in, jumps);
  const size_t kept = stack.size() - effect.pops;
  stack.resize(kept);
  stack.resize(kept + effect.pushes, StackKind::kObject);
  if (effect.pushes > 0) (NullLiesAbove(version) ? stack.back() : stack[kept]) = OddPushed(in);
}

void Unwind(const Handler& handler, Stack& stack) {
  stack.resize(handler.depth);
  if (handler.push_lasti) stack.push_back(StackKind::kLasti);
  stack.push_back(StackKind::kObject);
}

}  // namespace dynamo::bytecode
