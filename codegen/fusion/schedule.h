// The result of fusion: steps that run one after another, and the buffers that connect them.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "codegen/fusion/loop_nest.h"
#include "codegen/passes/layout.h"
#include "graph/dtype.h"

namespace dynamo::codegen {

struct Buffer {
  enum class Kind : uint8_t { kTemporary, kInput, kOutput };

  Kind kind = Kind::kTemporary;
  int index = 0;          // Of an input or output.
  graph::Size bytes = 0;  // Of a temporary.
};

struct Location {
  int buffer = 0;
  graph::Size offset = 0;  // In bytes.

  friend bool operator==(const Location&, const Location&) = default;
};

// An opaque call. Its arguments are its operands, then its results.
struct HostCall {
  struct Tensor {
    graph::DType dtype{};
    graph::Sizes sizes;
    graph::Sizes strides;
  };

  int64_t id = 0;
  std::vector<Tensor> operands;
  std::vector<Tensor> results;
};

struct Step {
  std::variant<LoopNest, HostCall> work;
  std::vector<Location> arguments;
};

struct Schedule {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
};

}  // namespace dynamo::codegen
