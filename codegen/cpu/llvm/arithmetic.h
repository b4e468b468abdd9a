#pragma once

#include <llvm-c/Core.h>

#include "absl/types/span.h"
#include "codegen/cpu/llvm/ir_writer.h"
#include "codegen/kernel/kernel.h"

namespace dynamo::codegen::cpu::llvm {

// Writes one kApply of a legalised kernel, with the graph's semantics: no result is poison and nothing traps. `type` is
// that of the last operand. Returns null for an operation that math::Legalize should have spelled out.
LLVMValueRef WriteApply(IrWriter& ir, graph::ScalarOp op, kernel::Type type, kernel::Type result,
                        absl::Span<const LLVMValueRef> operands);

}  // namespace dynamo::codegen::cpu::llvm
