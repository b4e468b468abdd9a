// A library call for known sizes, with its kernel chosen.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/cuda/library_call.h"
#include "codegen/cuda/nvidia/api.h"
#include "graph/dtype.h"

namespace dynamo::codegen::cuda {

// What the libraries may trade for speed. The defaults are the strictest.
struct Precision {
  bool tf32_products = false;
  bool tf32_convolutions = false;
  bool deterministic_convolutions = true;

  friend bool operator==(const Precision&, const Precision&) = default;
};

struct Problem {
  struct Tensor {
    graph::DType dtype{};
    std::vector<int64_t> sizes;
    std::vector<int64_t> strides;
    int alignment = 1;  // In bytes.
  };

  std::vector<Tensor> tensors;  // The operands, then the result.
  Precision precision;
  std::vector<int64_t> stride = {};  // These three are a convolution's.
  std::vector<int64_t> padding = {};
  std::vector<int64_t> dilation = {};
};

// Both libraries want their workspace to start at a multiple of this.
inline constexpr int64_t kWorkspaceAlignment = 256;

// Not thread-safe, nor are two that share a handle. The device's context must be current.
class Operation {
 public:
  virtual ~Operation() = default;

  virtual int64_t workspace_bytes() const = 0;
  // Does not wait for the stream, and may be captured. `pointers` are those of the problem's tensors.
  virtual absl::Status Enqueue(std::span<void* const> pointers, void* workspace, void* stream) = 0;
};

// These are Unimplemented if the library has no kernel for the problem.
using OperationOr = absl::StatusOr<std::unique_ptr<Operation>>;
OperationOr PrepareProduct(const api::Cublas& cublas, void* handle, int architecture, const Problem& problem);
OperationOr PrepareConvolution(const api::Cudnn& cudnn, void* handle, bool is_filter_gradient, const Problem& problem);
OperationOr PrepareAttention(const api::Cudnn& cudnn, void* handle, double scale, const Problem& problem);

}  // namespace dynamo::codegen::cuda
