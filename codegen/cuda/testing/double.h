// The double of NVIDIA's libraries, for programs that Bazel runs. It keeps device memory on the host, and runs each
// kernel's source under an emulator that checks bounds, alignment and races.
#pragma once

#include <string>

#include "codegen/cuda/testing/controls.h"

namespace dynamo::codegen::cuda::testing {

// The directory of its libraries, in the runfiles.
std::string DoubleDirectory();

// Makes Libraries::Shared() find it, unless CDYNAMO_CUDA_LIBRARIES is set. An empty value has the real ones searched
// for. Call it before any other thread starts.
void UseDoubleByDefault();

// Loads it. The process has one.
Controls& DoubleControls();

}  // namespace dynamo::codegen::cuda::testing
