// Writes a kernel as CUDA C++.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "codegen/kernel/kernel.h"
#include "graph/size.h"

namespace dynamo::codegen::cuda {

inline constexpr char kKernelName[] = "cdynamo_kernel";

// A whole translation unit, which defines kKernelName. That takes a pointer for each buffer, and then a `long long` for
// each of `symbols`. `alignments` are those of the buffers, in bytes.
//
// An index is 32 bits wide wherever its range allows, and the lanes of a vector move as one wherever they are aligned.
absl::StatusOr<std::string> PrintKernel(const kernel::Kernel& kernel, std::span<const int> alignments,
                                        std::span<const graph::Size> symbols);

}  // namespace dynamo::codegen::cuda
