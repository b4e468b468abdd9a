#pragma once

#include "absl/status/status.h"
#include "codegen/cpu/llvm/ir_writer.h"
#include "codegen/cpu/target.h"
#include "codegen/kernel/kernel.h"

namespace dynamo::codegen::cpu::llvm {

// Writes `kernel`, which math::Legalize has been through, as the body of `ir`'s function, and verifies the result.
absl::Status WriteFunction(const kernel::Kernel& kernel, Isa isa, IrWriter& ir);

}  // namespace dynamo::codegen::cpu::llvm
