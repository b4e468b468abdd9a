#pragma once

#include <Python.h>

#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "bridge/torch/cuda.h"

namespace dynamo::bridge {

// All that compiled code assumes about a tensor: dtype, device, sizes, strides, requires_grad, whether it is an
// inference tensor, and its dispatch keys. Not among the facts are its Python type, its data, its storage offset and
// its autograd history. Holds no reference to the tensor. Every method needs the GIL and leaves no Python error set.
class TensorFacts {
 public:
  // Reads the facts of `tensor`, or says why it cannot be compiled: it is not a dense, plain tensor on the CPU or a
  // CUDA device.
  static absl::StatusOr<TensorFacts> Of(PyObject* tensor);

  // The facts of a dense CPU tensor that need not exist. Fails if `dtype` is not a dtype that can be compiled.
  static absl::StatusOr<TensorFacts> Make(PyObject* dtype, absl::Span<const int64_t> sizes,
                                          absl::Span<const int64_t> strides, bool requires_grad, bool is_inference);

  // Stands for a size or a stride that may have any value.
  static constexpr int64_t kAny = -1;
  void AllowAnySize(size_t dim) { geometry_[dim] = kAny; }
  void AllowAnyStride(size_t dim) { geometry_[rank() + dim] = kAny; }

  // Whether `tensor`, which must satisfy IsTensor(), has these facts. Runs no Python code for a Tensor or Parameter.
  bool Matches(PyObject* tensor) const;

  // How `tensor` differs, such as "size at dimension 0 is 5, expected 4". Empty if it matches.
  std::string Explain(PyObject* tensor) const;

  // Such as "float32[4, 8] strides [8, 1] cpu requires_grad".
  std::string ToString() const;

  PyObject* dtype() const { return dtype_; }  // A torch.dtype, which lives as long as the process.
  absl::Span<const int64_t> sizes() const { return absl::MakeConstSpan(geometry_).first(rank()); }
  absl::Span<const int64_t> strides() const { return absl::MakeConstSpan(geometry_).last(rank()); }
  size_t rank() const { return geometry_.size() / 2; }
  bool requires_grad() const { return requires_grad_; }
  bool is_inference() const { return is_inference_; }
  int device() const { return device_; }

  bool operator==(const TensorFacts&) const = default;

 private:
  TensorFacts() = default;

  uint64_t dispatch_keys_ = 0;
  uint16_t dtype_code_ = 0;
  bool requires_grad_ = false;
  bool is_inference_ = false;
  int8_t device_ = kCpu;
  absl::InlinedVector<int64_t, 8> geometry_;  // The sizes, then the strides.
  PyObject* dtype_ = nullptr;
};

}  // namespace dynamo::bridge
