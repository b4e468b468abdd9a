#pragma once

#include "codegen/cpu/templates/template.h"

namespace dynamo::codegen::cpu {

// result[..., m, n] = sum over k of a[..., m, k] * b[..., k, n]. The leading sizes are equal; a stride of 0 broadcasts.
struct MatmulProblem {
  StridedTensor a;
  StridedTensor b;
  Packing* packing = nullptr;  // For `b`, if its contents, sizes and strides are constant.
  EpiloguePrefetch prefetch;
  Memo memo;
};

// Result vectors run along n, so the result is best stored with n contiguous; for one stored the other way, swap and
// transpose the operands. Each operand is fastest with either of its last two dimensions contiguous.
void EmitMatmul(kernel::Builder& builder, const MatmulProblem& problem, const Machine& machine, Epilogue epilogue);

}  // namespace dynamo::codegen::cpu
