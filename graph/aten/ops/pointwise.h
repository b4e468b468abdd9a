// Rows for ops that broadcast their operands, promote them to one type and apply a formula to each element.

#pragma once

#include <cstdint>
#include <string_view>

#include "graph/aten/row.h"

namespace dynamo::graph::aten {

// A formula's view of a call. The operands are in the type that arithmetic is done in, and one that is absent repeats
// `a`. The arguments after them are read from `site`.
struct In {
  const Site& site;
  Expr a;
  Expr b;
  Expr c;
};

enum class TypeRule : std::uint8_t {
  kCommon,      // The operands' promoted type.
  kIntToFloat,  // The same, but integers and bools become the default float type.
  kPredicate,   // Computes in the promoted type and gives bool.
  kLogical,     // Converts each operand to bool.
};

// Which layout the result takes, given its sizes and the promoted type.
using LayoutRule = Layout (*)(const Args&, SizeSpan, DType);
// Follows all operands. A Python number counts as a tensor without dimensions, and that changes some strides.
Layout FollowOperands(const Args& args, SizeSpan sizes, DType common);
Layout FollowTensors(const Args& args, SizeSpan sizes, DType common);
// As `empty_like` of the first operand.
Layout FollowSelf(const Args& args, SizeSpan sizes, DType common);
Layout RowMajor(const Args& args, SizeSpan sizes, DType common);

// The layout in which an elementwise kernel sees argument `i`, after it has been converted to `dtype`.
Layout OperandLayout(const Args& args, int i, DType dtype);

struct PointwiseRow {
  // The functional overloads, separated by spaces.
  std::string_view names;
  // How many leading arguments are operands.
  int operands = 1;
  TypeRule type = TypeRule::kCommon;
  // The promoted types that eager has a kernel for.
  DTypeSet accepts = kAnyType;
  // Null for an op that stays an ATen call.
  Expr (*formula)(const In&) = nullptr;
  // Further conditions, given the promoted type.
  void (*check)(const Args&, DType) = nullptr;
  LayoutRule layout = FollowOperands;
  // Whether a second operand of one element reaches an f16 or bf16 kernel without being rounded to that type.
  bool exact_scalar = false;
};

// The result refers to `row`.
OpRow AsOpRow(const PointwiseRow& row);

template <ScalarOp kOp>
Expr Unary(const In& x) {
  return Apply(kOp, x.a);
}

template <ScalarOp kOp>
Expr Binary(const In& x) {
  return Apply(kOp, x.a, x.b);
}

// A check that the numbers after the operands fit the promoted type.
void ParametersFit(const Args& args, DType common);

}  // namespace dynamo::graph::aten
