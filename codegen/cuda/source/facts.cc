#include "codegen/cuda/source/facts.h"

#include <algorithm>
#include <initializer_list>
#include <optional>

namespace dynamo::codegen::cuda {
namespace {

using graph::DType;
using graph::Range;
using graph::ScalarOp;
using kernel::Instruction;
using kernel::Opcode;
__extension__ using Wide = __int128;

constexpr int64_t kMaxMultiple = 1 << 10;

int64_t MultipleOf(int64_t value) { return value % kMaxMultiple == 0 ? kMaxMultiple : value & -value; }

Facts Anything(DType dtype) {
  if (IsFloat(dtype)) return {};
  return {{graph::Scalar::Lowest(dtype).AsInt(), graph::Scalar::Highest(dtype).AsInt()}};
}

// A result between the least and the greatest of `extremes`.
Facts Between(std::initializer_list<Wide> extremes, DType dtype, int64_t multiple = 1) {
  Facts facts = Anything(dtype);
  facts.multiple = std::min(multiple, kMaxMultiple);
  const auto [low, high] = std::minmax(extremes);
  facts.may_wrap = low < facts.range.min || high > facts.range.max;
  if (!facts.may_wrap) facts.range = {static_cast<int64_t>(low), static_cast<int64_t>(high)};
  return facts;
}

Facts OfBinary(ScalarOp op, const Facts& a, const Facts& b, DType dtype) {
  const Wide a_min = a.range.min;
  const Wide a_max = a.range.max;
  const Wide b_min = b.range.min;
  const Wide b_max = b.range.max;
  const int64_t common = std::min(a.multiple, b.multiple);
  switch (op) {
    case ScalarOp::kAdd:
      return Between({a_min + b_min, a_max + b_max}, dtype, common);
    case ScalarOp::kSub:
      return Between({a_min - b_max, a_max - b_min}, dtype, common);
    case ScalarOp::kMul:
      return Between({a_min * b_min, a_min * b_max, a_max * b_min, a_max * b_max}, dtype, a.multiple * b.multiple);
    case ScalarOp::kMin:
      return Between({std::min(a_min, b_min), std::min(a_max, b_max)}, dtype, common);
    case ScalarOp::kMax:
      return Between({std::max(a_min, b_min), std::max(a_max, b_max)}, dtype, common);
    case ScalarOp::kTruncDiv:
    case ScalarOp::kFloorDiv:
      if (b_min < 1) return Anything(dtype);
      if (a_min < 0) return Between({a_min, std::max<Wide>(a_max, 0)}, dtype);
      return Between({a_min / b_max, a_max / b_min}, dtype,
                     b_min == b_max && b_min == b.multiple ? std::max<int64_t>(a.multiple / b.multiple, 1) : 1);
    case ScalarOp::kTruncMod:
    case ScalarOp::kFloorMod:
      if (b_min < 1) return Anything(dtype);
      return a_min < 0 ? Between({1 - b_max, b_max - 1}, dtype)
                       : Between({0, std::min(a_max, b_max - 1)}, dtype, common);
    default:
      return Anything(dtype);
  }
}

class FactFinder {
 public:
  FactFinder(const kernel::Kernel& kernel, std::span<const graph::Size> symbols) : kernel_(kernel), symbols_(symbols) {}

  std::vector<Facts> Run() && {
    for (const Instruction& instruction : kernel_.instructions) {
      facts_.push_back(instruction.type.is_pointer         ? OfPointer(instruction)
                       : IsInteger(instruction.type.dtype) ? OfInteger(instruction)
                                                           : Anything(instruction.type.dtype));
    }
    return std::move(facts_);
  }

 private:
  const Facts& Operand(const Instruction& instruction, int k) const { return facts_[instruction.operands[k]]; }

  Facts OfPointer(const Instruction& instruction) const {
    if (instruction.opcode != Opcode::kOffset) {
      return {.range = {0, 0}, .multiple = kMaxMultiple, .base = static_cast<kernel::ValueId>(facts_.size())};
    }
    Facts facts = OfBinary(ScalarOp::kAdd, Operand(instruction, 0), Operand(instruction, 1), DType::kI64);
    facts.base = Operand(instruction, 0).base;
    return facts;
  }

  Facts OfInteger(const Instruction& instruction) const {
    const DType dtype = instruction.type.dtype;
    switch (instruction.opcode) {
      case Opcode::kConstant: {
        const int64_t value = instruction.constant().AsInt();
        return Between({value}, dtype, MultipleOf(value));
      }
      case Opcode::kIota:
        return Between({0, instruction.type.lanes - 1}, dtype);
      case Opcode::kThread:
        return Between({0, kernel_.threads - 1}, dtype);
      case Opcode::kTaskBegin:
        return Between({0, std::clamp<int64_t>(kernel_.task_count.range().max, 1, INT32_MAX) - 1}, dtype);
      case Opcode::kSplat:
        return {Operand(instruction, 0).range};
      case Opcode::kLoad: {
        const Facts& pointer = Operand(instruction, 0);
        const Instruction& base = kernel_.instructions[pointer.base];
        const bool is_symbol = base.opcode == Opcode::kBuffer && base.immediate == kernel::kSizesBuffer;
        return is_symbol ? Facts{symbols_[pointer.range.min].range()} : Anything(dtype);
      }
      case Opcode::kLoop: {
        // It includes the value that ends the loop, which the index's type must hold too.
        const Facts& begin = Operand(instruction, 0);
        const Wide end = Operand(instruction, 1).range.max;
        return Between({begin.range.min, begin.range.max, end + instruction.immediate - 1}, dtype,
                       std::min(begin.multiple, MultipleOf(instruction.immediate)));
      }
      case Opcode::kApply:
        return OfOperation(instruction);
      default:
        return Anything(dtype);
    }
  }

  Facts OfOperation(const Instruction& instruction) const {
    const DType dtype = instruction.type.dtype;
    const Facts& a = Operand(instruction, 0);
    switch (instruction.scalar_op()) {
      case ScalarOp::kCast:
        return Between({a.range.min, a.range.max}, dtype, a.multiple);
      case ScalarOp::kNeg:
        return Between({-Wide{a.range.min}, -Wide{a.range.max}}, dtype, a.multiple);
      case ScalarOp::kSelect: {
        const Range first = Operand(instruction, 1).range;
        const Range second = Operand(instruction, 2).range;
        return Between({first.min, first.max, second.min, second.max}, dtype);
      }
      default:
        return instruction.operands.size() == 2 ? OfBinary(instruction.scalar_op(), a, Operand(instruction, 1), dtype)
                                                : Anything(dtype);
    }
  }

  const kernel::Kernel& kernel_;
  std::span<const graph::Size> symbols_;
  std::vector<Facts> facts_;
};

}  // namespace

std::vector<Facts> FindFacts(const kernel::Kernel& kernel, std::span<const graph::Size> symbols) {
  return FactFinder(kernel, symbols).Run();
}

}  // namespace dynamo::codegen::cuda
