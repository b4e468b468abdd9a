// Runs kernels for tests and benchmarks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codegen/cpu/jit.h"
#include "codegen/cpu/target.h"
#include "codegen/kernel/builder.h"

namespace dynamo::codegen::cpu {

// Zeroed memory that ends where an inaccessible page begins, so that reading or writing past it crashes.
class FencedMemory {
 public:
  explicit FencedMemory(size_t bytes);
  FencedMemory(const FencedMemory&) = delete;
  FencedMemory& operator=(const FencedMemory&) = delete;
  ~FencedMemory();

  void* data() const { return data_; }
  template <typename T>
  std::span<T> As() const {
    return {static_cast<T*>(data_), bytes_ / sizeof(T)};
  }

 private:
  size_t bytes_;
  size_t mapped_bytes_;
  void* mapping_;
  void* data_;
};

// One compiled kernel with scratch memory for each thread, which starts out full of NaNs.
class Runner {
 public:
  // Finishes `builder`. Throws std::runtime_error if that or compiling fails.
  Runner(kernel::Builder& builder, Isa isa);

  // Runs every task, and returns a status other than 0 if any did.
  int32_t Run(const std::vector<void*>& buffers) const;

  const kernel::Kernel& kernel() const { return kernel_; }

 private:
  kernel::Kernel kernel_;
  CompiledKernel compiled_;
  int workers_;
  FencedMemory scratch_;
};

}  // namespace dynamo::codegen::cpu
