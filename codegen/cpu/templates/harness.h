// Sets up one template's kernel with random operands, for tests and the benchmark.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "codegen/cpu/templates/attention.h"
#include "codegen/cpu/templates/convolution.h"
#include "codegen/cpu/templates/matmul.h"
#include "codegen/cpu/testing/runner.h"

namespace dynamo::codegen::cpu {

using Integers = std::vector<int64_t>;

inline graph::Sizes ToSizes(const Integers& integers) { return {integers.begin(), integers.end()}; }
Integers ToIntegers(graph::SizeSpan sizes);

// The strides of a dense array whose dimensions lie in `order`, outermost first.
Integers StridesInOrder(const Integers& sizes, const std::vector<int>& order);
Integers RowMajor(const Integers& sizes);
Integers ChannelsLast(const Integers& sizes);
// Calls `visit` with each coordinate of an array of `sizes`, in row-major order.
void ForEachCoordinate(const Integers& sizes, const std::function<void(const Integers&)>& visit);

// A strided array of f32 or f64 in fenced memory.
class Array {
 public:
  Array(graph::DType dtype, Integers sizes, Integers strides);

  double Get(const Integers& at) const;
  void Set(const Integers& at, double value);
  const FencedMemory& memory() const { return memory_; }
  const Integers& sizes() const { return sizes_; }
  const Integers& strides() const { return strides_; }
  StridedTensor tensor() const { return {data_, ToSizes(sizes_), ToSizes(strides_)}; }

 private:
  friend class Harness;
  graph::DType dtype_;
  kernel::Value data_;
  Integers sizes_;
  Integers strides_;
  FencedMemory memory_;
};

class Harness {
 public:
  Harness(graph::DType dtype, const Machine& machine) : dtype_(dtype), machine_(machine) {}

  // Declares the kernel's next buffer, filled with values between -1 and 1.
  Array& Operand(const Integers& sizes, const Integers& strides);

  // Each of these emits the template, compiles it and returns its result. If `adds`, results are added to what is
  // there, which shows up an element that is produced twice.
  const Array& Compile(const MatmulProblem& problem, bool adds);
  const Array& Compile(const ConvolutionProblem& problem, bool adds);
  const Array& Compile(const AttentionProblem& problem, bool adds);

  const Runner& runner() const { return *runner_; }
  const std::vector<void*>& buffers() const { return buffers_; }
  void Run() const { runner_->Run(buffers_); }

 private:
  Array& Declare(const Integers& sizes, const Integers& strides, kernel::Access access);
  // `strides` must make the template's vector axis contiguous.
  const Array& CompileWith(const Integers& sizes, const Integers& strides, bool adds,
                           const std::function<void(Epilogue)>& emit);

  graph::DType dtype_;
  Machine machine_;
  kernel::Builder builder_;
  std::deque<Array> arrays_;
  std::vector<void*> buffers_;
  std::unique_ptr<Runner> runner_;
  std::minstd_rand random_;
};

// The problem with the same stride, padding at both ends and dilation in each spatial dimension.
ConvolutionProblem UniformConvolution(const Array& input, const Array& weight, int64_t stride, int64_t padding,
                                      int64_t dilation = 1);

}  // namespace dynamo::codegen::cpu
