// Floats in device memory, as the libraries are told of them.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/dtype.h"

namespace dynamo::codegen::cuda::testing {

struct Strided {
  void* data = nullptr;
  graph::DType dtype{};
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  int64_t alignment = 1;  // What the caller has promised.

  // These record a fault if the tensor is misaligned, or is not within one allocation. Elements are in row-major order.
  std::vector<double> Read(bool as_tf32 = false) const;
  void Write(const std::vector<double>& elements) const;
};

// Checks that a workspace is there and aligned, and leaves rubbish in it.
void UseWorkspace(void* workspace, int64_t bytes);

}  // namespace dynamo::codegen::cuda::testing
