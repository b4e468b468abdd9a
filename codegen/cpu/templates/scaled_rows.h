// Matrix products as sums of scaled rows of the right operand, which is thus read once, in the order in which it lies.
// That wins when it comes from memory and the result has few rows: a transposed layer applied to one token, say.
#pragma once

#include "codegen/cpu/templates/gemm.h"

namespace dynamo::codegen::cpu {

bool SuitsScaledRows(const GemmShape& shape);

// As EmitGemm, for a right operand whose columns are contiguous and a result that is not transposed.
void EmitScaledRows(kernel::Builder& b, const GemmShape& shape, const Machine& machine, const GemmOperands& operands,
                    Epilogue epilogue);

}  // namespace dynamo::codegen::cpu
