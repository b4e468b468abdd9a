// Turns kernels into machine code, in this process.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "codegen/cache/disk_cache.h"
#include "codegen/cpu/target.h"
#include "codegen/kernel/kernel.h"

namespace dynamo::codegen::cpu {

// Runs tasks [begin, end) of a kernel, where begin < end. `buffers` holds one address for each of the kernel's
// buffers, aligned to its element, and is preceded by kernel::kSizesBuffer if the kernel needs that. `scratch` is
// Kernel::scratch_bytes of memory, aligned to kScratchAlignment, that no other thread uses meanwhile. Returns 0, or the
// status of a check that failed.
using KernelFunction = int32_t (*)(void* const* buffers, int64_t begin, int64_t end, void* scratch);

// A kernel's machine code, which stays mapped until the last copy of this is gone.
struct CompiledKernel {
  KernelFunction function = nullptr;
  std::shared_ptr<const void> code;
};

// Compiles `kernels` in parallel and returns them in the same order. A kernel equal to another in the batch, or to one
// that is still alive from an earlier call, is not compiled again, nor is one that `disk` has. Thread-safe, and usable
// in a forked child.
absl::StatusOr<std::vector<CompiledKernel>> CompileKernels(absl::Span<const kernel::Kernel> kernels,
                                                           const Target& target, const DiskCache& disk = {});

// The assembly that CompileKernels would produce, for people to read.
absl::StatusOr<std::string> Assembly(const kernel::Kernel& kernel, const Target& target);

}  // namespace dynamo::codegen::cpu
