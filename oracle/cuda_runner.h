// Runs a CUDA plan on data in the host's memory, through the driver alone, so that it may be a real one or a double.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "codegen/cuda/device.h"
#include "codegen/cuda/plan.h"
#include "codegen/plan/plan.h"
#include "oracle/comparison.h"

namespace dynamo::oracle {

struct CudaRun {
  // Inputs start this many bytes into their allocations. It must be a multiple of 8.
  int64_t input_offset = 0;
  bool separates_buffers = false;
  std::span<const int64_t> sizes = {};
};

// A Runner, once it is given the first three arguments. A device assert is a failed check, and copies nothing back.
absl::StatusOr<codegen::RunStatus> RunOnCuda(const codegen::cuda::Device& device, const codegen::cuda::Plan& plan,
                                             const CudaRun& options, Spans inputs, Spans outputs, codegen::Host& host);

}  // namespace dynamo::oracle
