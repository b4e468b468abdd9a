#include "bytecode/cpython312.h"

#include <array>

namespace dynamo::bytecode::cpython312 {
namespace {

struct Tables {
  std::array<std::optional<Op>, 256> op_by_opcode = {};
  std::array<uint8_t, 256> opcode_by_op = {};
  std::array<uint8_t, 256> cache_units_by_op = {};

  constexpr void Add(Op op, uint8_t opcode, uint8_t cache_units) {
    op_by_opcode[opcode] = op;
    opcode_by_op[static_cast<int>(op)] = opcode;
    cache_units_by_op[static_cast<int>(op)] = cache_units;
  }
};

constexpr Tables kTables = [] {
  Tables tables;
#define DYNAMO_OPCODE(op, opcode, cache_units) tables.Add(Op::op, opcode, cache_units);
#include "bytecode/cpython312.def"
#undef DYNAMO_OPCODE
  return tables;
}();

// The in-place operators follow the plain ones, in the same order.
constexpr int kOperatorCount = static_cast<int>(BinaryOperator::kXor) + 1;

// Below its comparison, COMPARE_OP holds the outcomes that make it true: unordered 1, less 2, greater 4 and equal 8.
constexpr int kComparisonShift = 4;
constexpr std::array kTrueOutcomes = {2, 2 | 8, 8, 1 | 2 | 4, 4, 4 | 8};

}  // namespace

uint8_t OpcodeOf(Op op) { return kTables.opcode_by_op[static_cast<int>(op)]; }
int CacheUnitsOf(Op op) { return kTables.cache_units_by_op[static_cast<int>(op)]; }

std::optional<Instruction> Unpack(uint8_t opcode, int oparg) {
  const std::optional<Op> op = kTables.op_by_opcode[opcode];
  if (!op) return std::nullopt;
  const bool low_bit = (oparg & 1) != 0;
  switch (*op) {
    case Op::kLoadGlobal:
      return Instruction{.op = *op, .arg = oparg >> 1, .push_null = low_bit};
    case Op::kLoadAttr:
      return Instruction{.op = *op, .arg = oparg >> 1, .is_method = low_bit};
    case Op::kLoadSuperAttr:
      return Instruction{.op = *op, .arg = oparg >> 2, .is_method = low_bit, .super_has_args = (oparg & 2) != 0};
    case Op::kFormatValue:
      return Instruction{.op = *op, .arg = oparg & ~4, .has_format_spec = (oparg & 4) != 0};
    case Op::kUnpackEx:
      return Instruction{.op = *op, .arg = oparg & 0xff, .count_after = oparg >> 8};
    case Op::kBinaryOp:
      if (oparg >= 2 * kOperatorCount) return std::nullopt;
      return Instruction{.op = *op,
                         .in_place = oparg >= kOperatorCount,
                         .binary_operator = static_cast<BinaryOperator>(oparg % kOperatorCount)};
    case Op::kCompareOp:
      if ((oparg >> kComparisonShift) >= std::ssize(kTrueOutcomes)) return std::nullopt;
      return Instruction{.op = *op, .comparison = static_cast<Comparison>(oparg >> kComparisonShift)};
    default:
      return Instruction{.op = *op, .arg = oparg};
  }
}

int PackArgument(const Instruction& in) {
  switch (in.op) {
    case Op::kLoadGlobal:
      return in.arg << 1 | (in.push_null ? 1 : 0);
    case Op::kLoadAttr:
      return in.arg << 1 | (in.is_method ? 1 : 0);
    case Op::kLoadSuperAttr:
      return in.arg << 2 | (in.super_has_args ? 2 : 0) | (in.is_method ? 1 : 0);
    case Op::kFormatValue:
      return in.arg | (in.has_format_spec ? 4 : 0);
    case Op::kUnpackEx:
      return in.count_after << 8 | in.arg;
    case Op::kBinaryOp:
      return static_cast<int>(in.binary_operator) + (in.in_place ? kOperatorCount : 0);
    case Op::kCompareOp:
      return static_cast<int>(in.comparison) << kComparisonShift | kTrueOutcomes[static_cast<int>(in.comparison)];
    default:
      return in.arg;
  }
}

}  // namespace dynamo::bytecode::cpython312
