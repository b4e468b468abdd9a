#pragma once

#include "absl/status/statusor.h"
#include "codegen/cpu/target.h"
#include "codegen/kernel/kernel.h"

namespace dynamo::codegen::cpu::math {

// Spells out the operations that `target` has no instruction for: the common f32 maths functions, Python's division
// and remainder, integer powers, and conversions of 16-bit floats. The maths functions that remain are for C's library.
absl::StatusOr<kernel::Kernel> Legalize(const kernel::Kernel& kernel, const Target& target);

}  // namespace dynamo::codegen::cpu::math
