// One instruction set for every supported CPython version. Names and stack effects are those of CPython 3.12, and of
// the others for what 3.12 lacks, without the encoding: there are no prefixes or caches, packed arguments are fields,
// and jumps name instructions by index. Wherever a word of real code begins, the stack is as in the real frame.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace dynamo::bytecode {

enum class Version : uint8_t { k311, k312, k313, k314, kNewest = k314 };

// Below a call's arguments lie a function and its self, or else the callable and NULL. This is whether that NULL lies
// above the callable.
inline bool NullLiesAbove(Version version) { return version >= Version::k313; }

enum class Op : uint8_t {
#define DYNAMO_OP(op, ...) op,
#include "bytecode/ops.def"
#undef DYNAMO_OP
};

// What an instruction's `arg` means.
enum class Operand : uint8_t {
  kNone,
  kNumber,    // A count, a flag or an enumerator.
  kDepth,     // A position on the stack. The top is 1.
  kConstant,  // An index into co_consts.
  kName,      // An index into co_names.
  kSlot,      // A slot of the frame (see CodeInfo).
  kCell,      // A slot that holds a cell.
};

// Where control goes unless the instruction raises.
enum class Flow : uint8_t {
  kNext,
  kJump,    // To `target`.
  kBranch,  // To the next instruction or to `target`.
  kExit,    // Nowhere: it returns or raises.
};

// In the order of Py_LT to Py_GE.
enum class Comparison : uint8_t { kLess, kLessEqual, kEqual, kNotEqual, kGreater, kGreaterEqual };

enum class BinaryOperator : uint8_t {
  kAdd,
  kAnd,
  kFloorDivide,
  kLeftShift,
  kMatrixMultiply,
  kMultiply,
  kRemainder,
  kOr,
  kPower,
  kRightShift,
  kSubtract,
  kTrueDivide,
  kXor,
};

// The `arg` of kCallIntrinsic1.
enum class Intrinsic1 : uint8_t {
  kPrint = 1,
  kImportStar,
  kStopIterationError,
  kAsyncGenWrap,
  kUnaryPositive,
  kListToTuple,
  kTypeVar,
  kParamSpec,
  kTypeVarTuple,
  kSubscriptGeneric,
  kTypeAlias,
};

// The `arg` of kCallIntrinsic2.
enum class Intrinsic2 : uint8_t {
  kPrepReraiseStar = 1,
  kTypeVarWithBound,
  kTypeVarWithConstraints,
  kSetFunctionTypeParams,
  kSetTypeParamDefault,
};

// The `arg` of kLoadCommonConstant is a position in `opcode._common_constants`, and that of kLoadSpecial one in this.
inline constexpr int kCommonConstantCount = 5;
inline constexpr const char* kSpecialMethods[] = {"__enter__", "__exit__", "__aenter__", "__aexit__"};

// The `arg` of kFormatValue and of kConvertValue.
enum class Conversion : uint8_t { kNone, kStr, kRepr, kAscii };

// The bits in the `arg` of kMakeFunction, in the order in which their operands are pushed. The code comes last.
inline constexpr int kFunctionHasDefaults = 1;
inline constexpr int kFunctionHasKwDefaults = 2;
inline constexpr int kFunctionHasAnnotate = 16;
inline constexpr int kFunctionHasAnnotations = 4;
inline constexpr int kFunctionHasClosure = 8;

// A range of source text. Members are -1 where unknown. Columns count UTF-8 bytes from 0.
struct Position {
  int line = -1;
  int end_line = -1;
  int column = -1;
  int end_column = -1;

  bool operator==(const Position&) const = default;
};

// Where an exception goes. The stack is cut to `depth`; then come the raising instruction's `offset / 2` as an int if
// `push_lasti`, and the exception.
struct Handler {
  int target = 0;
  int depth = 0;
  bool push_lasti = false;

  bool operator==(const Handler&) const = default;
};

struct Instruction {
  Op op = Op::kNop;
  // See Operand. For kIsOp and kContainsOp, 1 negates the test; for kCallFunctionEx, 1 adds a dict of keywords.
  int arg = 0;
  // The index that a jump or branch names. That of a kForIter is a kEndFor, which is skipped: see JumpSuccessor().
  int target = -1;

  bool push_null = false;        // kLoadGlobal: pushes the value as a callable, with NULL.
  bool is_method = false;        // The loads of attributes: pushes a function and self, or the attribute with NULL.
  bool super_has_args = false;   // kLoadSuperAttr: the source reads `super(type, self)`, not `super()`.
  bool has_format_spec = false;  // kFormatValue: a format specification lies on top of the value.
  bool in_place = false;         // kBinaryOp: `+=` rather than `+`.
  BinaryOperator binary_operator = BinaryOperator::kAdd;  // kBinaryOp.
  Comparison comparison = Comparison::kLess;              // kCompareOp.
  int count_after = 0;                                    // kUnpackEx: targets after the star. `arg` are before it.
  // kCall: the index of the constant tuple that names the last of its `arg` arguments, or -1.
  int kw_names = -1;
  Position kw_names_position = {};
  // kForIter, kSend: as in 3.11, the jump itself drops the iterator, and its target is no kEndFor or kEndSend.
  bool has_no_end = false;

  // The byte offset of the opcode, which `f_lasti` and `tb_lasti` report. Set by Decode() and ignored by Assemble().
  int offset = 0;
  // Likewise, the offset of its first prefix, where CPython must begin to run it. -1 if CPython cannot, because the
  // instruction shares a word with the one before.
  int start = 0;
  Position position = {};
  std::optional<Handler> handler = std::nullopt;
};

// An instruction removes `pops` values and then adds `pushes`. It also uses `peeks` values that lie below those.
struct StackEffect {
  int pops = 0;
  int pushes = 0;
  int peeks = 0;
};

// The name that `dis` prints, such as "LOAD_FAST".
std::string_view OpName(Op op);
Operand OperandOf(Op op);
Flow FlowOf(Op op);

inline bool HasSlot(Op op) { return OperandOf(op) == Operand::kSlot || OperandOf(op) == Operand::kCell; }
inline bool HasTarget(Op op) { return FlowOf(op) == Flow::kJump || FlowOf(op) == Flow::kBranch; }
inline bool JumpsBackward(Op op) { return op == Op::kJumpBackward || op == Op::kJumpBackwardNoInterrupt; }
inline bool FallsThrough(Op op) { return FlowOf(op) == Flow::kNext || FlowOf(op) == Flow::kBranch; }

// The instruction that runs after a jump is taken. An exhausted kForIter pops its iterator and skips its target.
inline int JumpSuccessor(const Instruction& in) {
  return in.op == Op::kForIter && !in.has_no_end ? in.target + 1 : in.target;
}

// The effect on the way to the next instruction or, if `jumps`, to JumpSuccessor().
StackEffect StackEffectOf(const Instruction& in, bool jumps = false);

// For messages, such as "LOAD_ATTR 2 (method)" or "JUMP_FORWARD to 7".
std::string ToString(const Instruction& in);

}  // namespace dynamo::bytecode
