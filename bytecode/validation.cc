#include "bytecode/validation.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace dynamo::bytecode {
namespace {

// Leaves room to pack flags beside an argument, and to compute stack effects, without overflow.
constexpr int kMaxNumber = 1 << 22;

bool InRange(int value, size_t limit) { return value >= 0 && std::cmp_less(value, limit); }

bool OperandInRange(const Instruction& in, const CodeInfo& info, const std::vector<Slot>& slots) {
  if (!InRange(in.arg, kMaxNumber) || !InRange(in.count_after, kMaxNumber)) return false;
  if (in.kw_names != -1 && (in.op != Op::kCall || in.kw_names < 0 || in.kw_names >= info.constant_count)) return false;
  switch (in.op) {
    case Op::kCallIntrinsic1:
      return in.arg >= 1 && in.arg <= static_cast<int>(Intrinsic1::kTypeAlias);
    case Op::kCallIntrinsic2:
      return in.arg >= 1 &&
             in.arg <= static_cast<int>(info.version >= Version::k313 ? Intrinsic2::kSetTypeParamDefault
                                                                      : Intrinsic2::kSetFunctionTypeParams);
    case Op::kLoadCommonConstant:
      return in.arg < kCommonConstantCount;
    case Op::kLoadSpecial:
      return InRange(in.arg, std::size(kSpecialMethods));
    case Op::kCopyFreeVars:
      return std::cmp_equal(in.arg, info.free_names.size());
    case Op::kFormatValue:
    case Op::kConvertValue:
      return in.arg <= static_cast<int>(Conversion::kAscii);
    case Op::kRaiseVarargs:
      return in.arg <= 2;
    case Op::kUnpackEx:
      return in.arg <= 0xff;
    default:
      break;
  }
  switch (OperandOf(in.op)) {
    case Operand::kNone:
    case Operand::kNumber:
      return true;
    case Operand::kDepth:
      return in.arg >= 1;
    case Operand::kConstant:
      return in.arg < info.constant_count;
    case Operand::kName:
      return InRange(in.arg, info.names.size());
    case Operand::kSlot:
      return InRange(in.arg, slots.size());
    case Operand::kCell:
      return InRange(in.arg, slots.size()) && (slots[in.arg].is_cell || slots[in.arg].is_free);
  }
  return false;
}

// What is wrong with the places that control can reach from the instruction at `index`, if anything.
std::string_view FlowProblem(const Code& code, int index) {
  const std::vector<Instruction>& instructions = code.instructions;
  const Instruction& in = instructions[index];
  if (FallsThrough(in.op) && !InRange(index + 1, instructions.size())) return "runs off the end of the code";
  if (in.handler && !(InRange(in.handler->target, instructions.size()) && InRange(in.handler->depth, kMaxNumber))) {
    return "has a handler that is out of range";
  }
  if (!HasTarget(in.op)) return "";
  if (!InRange(in.target, instructions.size())) return "jumps out of the code";
  const bool iterates = in.op == Op::kForIter || in.op == Op::kSend;
  const bool is_311 = code.info.version == Version::k311;
  const bool goes_either_way = is_311 && FlowOf(in.op) == Flow::kBranch && !iterates;
  if (!goes_either_way && JumpsBackward(in.op) != (in.target <= index)) return "jumps in the wrong direction";
  if (iterates && in.has_no_end != is_311) return "does not end as it must in this version of CPython";
  if (in.op == Op::kForIter && !is_311 && instructions[in.target].op != Op::kEndFor)
    return "does not jump to an END_FOR";
  return "";
}

}  // namespace

absl::Status Validate(const Code& code) {
  if (code.instructions.empty()) return absl::InvalidArgumentError("the code has no instructions");
  if (!InRange(code.info.arg_count, code.info.local_names.size() + 1)) {
    return absl::InvalidArgumentError("the code has more parameters than locals");
  }
  const std::vector<Slot> slots = SlotsOf(code.info);
  for (int index = 0; index < std::ssize(code.instructions); ++index) {
    if (!OperandInRange(code.instructions[index], code.info, slots)) {
      return InstructionError(code, index, "has an operand that is out of range");
    }
    if (const std::string_view problem = FlowProblem(code, index); !problem.empty()) {
      return InstructionError(code, index, problem);
    }
  }
  return absl::OkStatus();
}

absl::Status InstructionError(const Code& code, int index, std::string_view problem) {
  return absl::InvalidArgumentError(
      absl::StrCat("instruction ", index, " (", ToString(code.instructions[index]), ") ", problem));
}

}  // namespace dynamo::bytecode
