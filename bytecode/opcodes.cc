#include "bytecode/opcodes.h"

#include <algorithm>
#include <array>

namespace dynamo::bytecode {
namespace {

constexpr int kVersionCount = static_cast<int>(Version::kNewest) + 1;

struct Row {
  std::optional<Op> op;
  std::array<Encoding, kVersionCount> encodings;
};

constexpr Row kRows[] = {
#define DYNAMO_OPCODE(opcode, op, ...) {op, {{__VA_ARGS__}}},
#include "bytecode/opcodes.def"
#undef DYNAMO_OPCODE
};

struct Index {
  std::array<std::optional<Opcode>, 256> by_number = {};
  std::array<std::optional<Opcode>, 256> by_op = {};
};

constexpr std::array<Index, kVersionCount> kIndices = [] {
  std::array<Index, kVersionCount> indices;
  for (int version = 0; version < kVersionCount; ++version) {
    for (int i = std::ssize(kRows) - 1; i >= 0; --i) {
      const Row& row = kRows[i];
      if (row.encodings[version].number == 0) continue;
      indices[version].by_number[row.encodings[version].number] = static_cast<Opcode>(i);
      if (row.op) indices[version].by_op[static_cast<int>(*row.op)] = static_cast<Opcode>(i);
    }
  }
  return indices;
}();

// The in-place operators follow the plain ones, in the same order. From 3.14 on, subscription follows both.
constexpr int kOperatorCount = static_cast<int>(BinaryOperator::kXor) + 1;
constexpr int kSubscription = 2 * kOperatorCount;

// Below its comparison, COMPARE_OP holds the outcomes that make it true: unordered 1, less 2, greater 4 and equal 8.
constexpr std::array kTrueOutcomes = {2, 2 | 8, 8, 1 | 2 | 4, 4, 4 | 8};
int ComparisonShift(Version version) { return version == Version::k311 ? 0 : version == Version::k312 ? 4 : 5; }

// What 3.11 has opcodes for.
struct Intrinsic {
  Opcode opcode;
  Op op;
  int arg;
};
constexpr Intrinsic kIntrinsics[] = {
    {Opcode::kUnaryPositive, Op::kCallIntrinsic1, static_cast<int>(Intrinsic1::kUnaryPositive)},
    {Opcode::kListToTuple, Op::kCallIntrinsic1, static_cast<int>(Intrinsic1::kListToTuple)},
    {Opcode::kAsyncGenWrap, Op::kCallIntrinsic1, static_cast<int>(Intrinsic1::kAsyncGenWrap)},
    {Opcode::kPrepReraiseStar, Op::kCallIntrinsic2, static_cast<int>(Intrinsic2::kPrepReraiseStar)},
};

std::optional<Word> PackIntrinsic(const Instruction& in) {
  const auto* found = std::ranges::find_if(kIntrinsics, [&](auto row) { return row.op == in.op && row.arg == in.arg; });
  return found != std::end(kIntrinsics) ? std::optional(Word{found->opcode}) : std::nullopt;
}

}  // namespace

Encoding EncodingOf(Version version, Opcode opcode) {
  return kRows[static_cast<int>(opcode)].encodings[static_cast<int>(version)];
}

std::optional<Opcode> OpcodeNumbered(Version version, uint8_t number) {
  return kIndices[static_cast<int>(version)].by_number[number];
}

std::optional<Opcode> OpcodeOf(Version version, Op op) {
  return kIndices[static_cast<int>(version)].by_op[static_cast<int>(op)];
}

bool JumpsBackward(Opcode opcode) {
  return opcode == Opcode::kJumpBackward || opcode == Opcode::kJumpBackwardNoInterrupt ||
         (opcode >= Opcode::kPopJumpBackwardIfFalse && opcode <= Opcode::kPopJumpBackwardIfNotNone);
}

std::optional<Instruction> Unpack(Version version, Word word) {
  const auto [opcode, oparg] = word;
  const std::optional<Op> op = kRows[static_cast<int>(opcode)].op;
  if (!op) return std::nullopt;
  if (const auto* found = std::ranges::find(kIntrinsics, opcode, &Intrinsic::opcode); found != std::end(kIntrinsics)) {
    return Instruction{.op = *op, .arg = found->arg};
  }
  const bool low_bit = (oparg & 1) != 0;
  switch (*op) {
    case Op::kLoadGlobal:
      return Instruction{.op = *op, .arg = oparg >> 1, .push_null = low_bit};
    case Op::kLoadAttr:
      if (version == Version::k311)
        return Instruction{.op = *op, .arg = oparg, .is_method = opcode == Opcode::kLoadMethod};
      return Instruction{.op = *op, .arg = oparg >> 1, .is_method = low_bit};
    case Op::kLoadSuperAttr:
      return Instruction{.op = *op, .arg = oparg >> 2, .is_method = low_bit, .super_has_args = (oparg & 2) != 0};
    case Op::kLoadSpecial:
      return Instruction{.op = *op, .arg = oparg, .is_method = true};
    case Op::kFormatValue:
      if (version >= Version::k313) return Instruction{.op = *op, .has_format_spec = opcode == Opcode::kFormatWithSpec};
      return Instruction{.op = *op, .arg = oparg & ~4, .has_format_spec = (oparg & 4) != 0};
    case Op::kUnpackEx:
      return Instruction{.op = *op, .arg = oparg & 0xff, .count_after = oparg >> 8};
    case Op::kBinaryOp:
      if (oparg == kSubscription && version >= Version::k314) return Instruction{.op = Op::kBinarySubscr};
      if (oparg >= kSubscription) return std::nullopt;
      return Instruction{.op = *op,
                         .in_place = oparg >= kOperatorCount,
                         .binary_operator = static_cast<BinaryOperator>(oparg % kOperatorCount)};
    case Op::kCompareOp:
      if ((oparg >> ComparisonShift(version)) >= std::ssize(kTrueOutcomes)) return std::nullopt;
      return Instruction{.op = *op, .comparison = static_cast<Comparison>(oparg >> ComparisonShift(version))};
    case Op::kCallFunctionEx:
      return Instruction{.op = *op, .arg = version >= Version::k314 ? 1 : oparg};
    case Op::kForIter:
    case Op::kSend:
      return Instruction{.op = *op, .arg = oparg, .has_no_end = version == Version::k311};
    default:
      return Instruction{.op = *op, .arg = oparg};
  }
}

std::optional<Word> Pack(Version version, const Instruction& in) {
  if (in.op == Op::kBinarySubscr && version >= Version::k314) return Word{Opcode::kBinaryOp, kSubscription};
  if (in.op == Op::kLoadFastCheck && version == Version::k311) return Word{Opcode::kLoadFast, in.arg};
  if (in.op == Op::kLoadClosure && version >= Version::k313) return Word{Opcode::kLoadFast, in.arg};
  const std::optional<Opcode> opcode = OpcodeOf(version, in.op);
  if (!opcode) return std::nullopt;
  switch (in.op) {
    case Op::kLoadGlobal:
      return Word{*opcode, in.arg << 1 | (in.push_null ? 1 : 0)};
    case Op::kLoadAttr:
      if (version == Version::k311) return Word{in.is_method ? Opcode::kLoadMethod : *opcode, in.arg};
      return Word{*opcode, in.arg << 1 | (in.is_method ? 1 : 0)};
    case Op::kLoadSuperAttr:
      return Word{*opcode, in.arg << 2 | (in.super_has_args ? 2 : 0) | (in.is_method ? 1 : 0)};
    case Op::kFormatValue:
      if (version < Version::k313) return Word{*opcode, in.arg | (in.has_format_spec ? 4 : 0)};
      if (in.arg != 0) return std::nullopt;
      return Word{in.has_format_spec ? Opcode::kFormatWithSpec : Opcode::kFormatSimple};
    case Op::kUnpackEx:
      return Word{*opcode, in.count_after << 8 | in.arg};
    case Op::kBinaryOp:
      return Word{*opcode, static_cast<int>(in.binary_operator) + (in.in_place ? kOperatorCount : 0)};
    case Op::kCompareOp: {
      const int comparison = static_cast<int>(in.comparison);
      if (version == Version::k311) return Word{*opcode, comparison};
      return Word{*opcode, comparison << ComparisonShift(version) | kTrueOutcomes[comparison]};
    }
    case Op::kCallFunctionEx:
      return Word{*opcode, version >= Version::k314 ? 0 : in.arg};
    case Op::kCallIntrinsic1:
    case Op::kCallIntrinsic2:
      return version == Version::k311 ? PackIntrinsic(in) : Word{*opcode, in.arg};
    default:
      return Word{*opcode, in.arg};
  }
}

}  // namespace dynamo::bytecode
