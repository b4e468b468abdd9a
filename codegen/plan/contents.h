// What a Plan is made from.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "codegen/cpu/jit.h"
#include "graph/dtype.h"
#include "graph/size_context.h"

namespace dynamo::codegen {

struct Address {
  enum class Space : uint8_t { kArena, kInput, kOutput };

  Space space = Space::kArena;
  int index = 0;           // Of the input, the output or the temporary.
  graph::Size offset = 0;  // In bytes, from the start of that.
};

// An intermediate buffer, which is live from launch `first` to launch `last`, both included.
struct Temporary {
  graph::Size bytes = 0;
  int first = 0;
  int last = 0;
};

struct PlanKernel {
  cpu::CompiledKernel code;
  graph::Size task_count = 1;
  graph::Size scratch_bytes = 0;
};

struct KernelLaunch {
  int kernel = 0;
  std::vector<Address> buffers;
};

struct HostLaunch {
  struct Tensor {
    Address address;
    graph::DType dtype{};
    graph::Sizes sizes;
    graph::Sizes strides;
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
  int threads = 1;  // The most that one launch may use.
  double estimated_seconds = 0;
  std::vector<Temporary> temporaries;
  std::vector<int64_t> hints;
  std::vector<graph::Condition> conditions;
};

}  // namespace dynamo::codegen
