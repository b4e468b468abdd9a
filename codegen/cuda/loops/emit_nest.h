// Schedules a loop nest for a GPU.
#pragma once

#include "absl/status/statusor.h"
#include "codegen/cuda/target.h"
#include "codegen/fusion/loop_nest.h"
#include "codegen/kernel/kernel.h"

namespace dynamo::codegen::cuda {

// The nest has no template, and no reduction if it has ordered loops. Unless `deterministic`, the updates of a scatter
// land in any order, as they do in PyTorch's own CUDA kernels.
absl::StatusOr<kernel::Kernel> EmitNest(LoopNest nest, const Target& target, bool deterministic);

}  // namespace dynamo::codegen::cuda
