// Schedules a fused loop nest for a CPU, as a kernel.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "codegen/cpu/templates/template.h"
#include "codegen/fusion/loop_nest.h"
#include "codegen/kernel/kernel.h"

namespace dynamo::codegen::cpu {

struct EmittedNest {
  kernel::Kernel kernel;         // Its buffers are the nest's arguments.
  double estimated_seconds = 0;  // On one thread.
  // If `packed_bytes` is not 0, the kernel takes one more buffer of that size, which `packer` makes from the argument
  // of the template's second operand.
  kernel::Kernel packer = {};
  int64_t packed_bytes = 0;
};

// `may_pack` says that the nest is a matmul or convolution whose second operand is constant, layout and all.
absl::StatusOr<EmittedNest> EmitNest(LoopNest nest, const Machine& machine, bool may_pack = false);

}  // namespace dynamo::codegen::cpu
