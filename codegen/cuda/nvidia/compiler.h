// Compiles CUDA source with NVRTC. It needs no device.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "codegen/cache/disk_cache.h"
#include "codegen/cuda/nvidia/api.h"

namespace dynamo::codegen::cuda {

struct Cubin {
  // False only if the log says that no register is spilled.
  bool MaySpill() const { return log.find(" 0 bytes spill stores, 0 bytes spill loads") == std::string::npos; }

  std::string image;
  std::string log;  // With each kernel's registers and spills. Empty if the image came from the cache.
};

// One for each source, compiled in parallel unless `cache` has it. Thread-safe.
absl::StatusOr<std::vector<Cubin>> CompileSources(const api::Nvrtc& nvrtc, absl::Span<const std::string_view> sources,
                                                  int architecture, const DiskCache& cache);

}  // namespace dynamo::codegen::cuda
