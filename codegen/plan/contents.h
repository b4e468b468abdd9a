// What a Plan is made from.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "codegen/cpu/jit.h"
#include "graph/dtype.h"

namespace dynamo::codegen {

struct Address {
  enum class Space : uint8_t { kArena, kInput, kOutput };

  Space space = Space::kArena;
  int index = 0;       // Of the input, the output or the temporary.
  int64_t offset = 0;  // In bytes, from the start of the input, the output or the whole arena.
};

// The place of an intermediate buffer in the arena.
struct Temporary {
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct PlanKernel {
  cpu::CompiledKernel code;
  int64_t task_count = 1;
  int64_t scratch_bytes = 0;
};

struct KernelLaunch {
  int kernel = 0;
  std::vector<Address> buffers;
};

struct HostLaunch {
  struct Tensor {
    Address address;
    graph::DType dtype{};
    std::vector<int64_t> sizes;
    std::vector<int64_t> strides;
  };

  int64_t id = 0;
  std::vector<Tensor> operands;
  std::vector<Tensor> results;
};

struct Launch {
  std::variant<KernelLaunch, HostLaunch> action;
  std::string description;
};

struct PlanContents {
  std::vector<PlanKernel> kernels;
  std::vector<Launch> launches;
  int64_t arena_bytes = 0;
  int threads = 1;  // The most that one launch may use.
  double estimated_seconds = 0;
  std::vector<Temporary> temporaries;
};

}  // namespace dynamo::codegen
