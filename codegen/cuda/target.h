// The GPU that code is generated for.
#pragma once

#include <cstdint>

namespace dynamo::codegen::cuda {

struct Target {
  int architecture = 90;  // As in sm_90.
  // How many threads it takes to keep the device busy: about 1,024 for each multiprocessor.
  int64_t resident_threads = int64_t{132} * 1024;
};

// Kernels and libraries take every input, output and intermediate buffer to start at a multiple of this.
inline constexpr int kBufferAlignment = 16;

}  // namespace dynamo::codegen::cuda
