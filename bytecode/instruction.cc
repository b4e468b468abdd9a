#include "bytecode/instruction.h"

#include <bit>

#include "absl/strings/str_cat.h"

namespace dynamo::bytecode {
namespace {

struct OpTraits {
  std::string_view name;
  Operand operand;
  Flow flow;
};

constexpr OpTraits kTraits[] = {
#define DYNAMO_OP(op, name, operand, flow, ...) {name, Operand::operand, Flow::flow},
#include "bytecode/ops.def"
#undef DYNAMO_OP
};

constexpr std::string_view kComparisonSymbols[] = {"<", "<=", "==", "!=", ">", ">="};
constexpr std::string_view kOperatorSymbols[] = {"+", "&", "//", "<<", "@", "*", "%", "|", "**", ">>", "-", "/", "^"};

int FlagCount(int flags) { return std::popcount(static_cast<unsigned>(flags) & 0x1fU); }

std::string Details(const Instruction& in) {
  if (in.op == Op::kBinaryOp) {
    return absl::StrCat(kOperatorSymbols[static_cast<int>(in.binary_operator)], in.in_place ? "=" : "");
  }
  if (in.op == Op::kCompareOp) return std::string(kComparisonSymbols[static_cast<int>(in.comparison)]);
  if (in.op == Op::kUnpackEx) return absl::StrCat(in.count_after, " after");
  if (in.kw_names >= 0) return absl::StrCat("keywords ", in.kw_names);
  if (in.is_method) return "method";
  if (in.push_null) return "with NULL";
  if (in.has_format_spec) return "with format";
  return "";
}

}  // namespace

std::string_view OpName(Op op) { return kTraits[static_cast<int>(op)].name; }
Operand OperandOf(Op op) { return kTraits[static_cast<int>(op)].operand; }
Flow FlowOf(Op op) { return kTraits[static_cast<int>(op)].flow; }

StackEffect StackEffectOf(const Instruction& in, bool jumps) {
  if (jumps && in.op == Op::kForIter) return {.pops = 1};
  if (jumps && in.op == Op::kSend && in.has_no_end) return {.pops = 2, .pushes = 1};
  const int arg = in.arg;
  switch (in.op) {
#define DYNAMO_OP(op, name, operand, flow, pops, pushes, peeks) \
  case Op::op:                                                  \
    return {pops, pushes, peeks};
#include "bytecode/ops.def"
#undef DYNAMO_OP
  }
  return {};
}

std::string ToString(const Instruction& in) {
  std::string text(OpName(in.op));
  if (OperandOf(in.op) != Operand::kNone) absl::StrAppend(&text, " ", in.arg);
  if (HasTarget(in.op)) absl::StrAppend(&text, " to ", in.target);
  if (const std::string details = Details(in); !details.empty()) absl::StrAppend(&text, " (", details, ")");
  return text;
}

}  // namespace dynamo::bytecode
