// What a program comes to for certain sizes.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/cuda/device.h"
#include "codegen/cuda/program.h"

namespace dynamo::codegen::cuda {

// The arena holds the libraries' workspace, then the inputs that come from the host, then the temporaries.
struct SizedProgram {
  struct Pointer {
    Address::Space space{};
    int index = 0;
    int64_t offset = 0;
  };
  struct Step {
    std::vector<Pointer> pointers;
    unsigned blocks = 0;  // Of a kernel.
    std::shared_ptr<Operation> operation;
  };

  // The device's context must be current.
  static absl::StatusOr<SizedProgram> Of(const Program& program, Device& device, std::span<const int64_t> sizes,
                                         Precision precision);

  std::vector<int64_t> sizes;
  Precision precision;
  std::vector<Step> steps;  // One for each launch.
  std::vector<int64_t> input_bytes;
  std::vector<int64_t> upload_offsets;  // By input, from `upload_start`.
  std::vector<int64_t> temporary_offsets;
  int64_t upload_start = 0;
  int64_t upload_bytes = 0;
  int64_t arena_bytes = 0;
};

}  // namespace dynamo::codegen::cuda
