#pragma once

#include <Python.h>

#include <cstdint>
#include <span>
#include <vector>

#include "graph/aten/program.h"
#include "runtime/backends/plans.h"

namespace dynamo::runtime {

// The values that only a backward pass reads, packed into a few tensors of bytes, since autograd takes about a
// microsecond for each tensor that it keeps. Methods need the GIL, and set a Python error if they return false.
class Stash {
 public:
  Stash() = default;
  // The values are dense. Symbolic sizes need a current SizeContext, for their hints.
  Stash(std::span<const graph::aten::Tensor> values, int device);

  // Appends the tensors to `buffers.tensors`, and the address of each value to `buffers.addresses`.
  bool Allocate(std::span<const int64_t> symbols, Buffers& buffers) const;
  // Appends the address of each value within `tensors`, which came from Allocate().
  bool Locate(std::span<const int64_t> symbols, std::span<PyObject* const> tensors,
              absl::InlinedVector<void*, 4>& addresses) const;

 private:
  int device_ = graph::aten::kCpu;
  std::vector<graph::Sizes> tensors_;  // The bytes of each value, by tensor.
};

}  // namespace dynamo::runtime
