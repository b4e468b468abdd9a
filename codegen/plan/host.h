// What a plan for any target asks of its caller, and tells it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "graph/dtype.h"

namespace dynamo::codegen {

// Memory that a plan lends to its host for the length of one call. Strides count elements.
struct HostTensor {
  void* data = nullptr;
  graph::DType dtype{};
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;
};

// Runs the opaque calls of a graph: the ops that have no generated code.
class Host {
 public:
  virtual ~Host() = default;

  // Runs the function that graph::op::Call names by `id` on `operands` and fills `results`. Both are laid out as the
  // graph declares. Called in program order, on the thread that called Plan::Run. Returning false ends the run.
  virtual bool Call(int64_t id, std::span<const HostTensor> operands, std::span<const HostTensor> results) = 0;
};

// What one launch has cost since profiling was switched on.
struct LaunchProfile {
  std::string description;
  bool is_host_call = false;
  int64_t runs = 0;
  double seconds = 0;
  std::vector<int> producers = {};  // The earlier launches whose results it reads.
};

}  // namespace dynamo::codegen
