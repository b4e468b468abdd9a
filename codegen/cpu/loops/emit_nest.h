// Schedules a fused loop nest for a CPU, as a kernel.
#pragma once

#include "absl/status/statusor.h"
#include "codegen/cpu/templates/template.h"
#include "codegen/fusion/loop_nest.h"
#include "codegen/kernel/kernel.h"

namespace dynamo::codegen::cpu {

struct EmittedNest {
  kernel::Kernel kernel;         // Its buffers are the nest's arguments.
  double estimated_seconds = 0;  // On one thread.
};

absl::StatusOr<EmittedNest> EmitNest(LoopNest nest, const Machine& machine);

}  // namespace dynamo::codegen::cpu
