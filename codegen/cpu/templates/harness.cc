#include "codegen/cpu/templates/harness.h"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <ranges>
#include <utility>
#include <vector>

#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {
namespace {

using graph::DType;

int64_t OffsetOf(const Integers& at, const Integers& strides) {
  return std::inner_product(at.begin(), at.end(), strides.begin(), int64_t{0});
}

int64_t Extent(const StridedTensor& tensor) {
  Integers last = tensor.sizes;
  for (int64_t& coordinate : last) --coordinate;
  return OffsetOf(last, tensor.strides) + 1;
}

}  // namespace

Integers StridesInOrder(const Integers& sizes, const std::vector<int>& order) {
  Integers strides(sizes.size());
  int64_t extent = 1;
  for (int d : std::views::reverse(order)) {
    strides[d] = extent;
    extent *= sizes[d];
  }
  return strides;
}

Integers RowMajor(const Integers& sizes) {
  std::vector<int> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  return StridesInOrder(sizes, order);
}

Integers ChannelsLast(const Integers& sizes) {
  std::vector<int> order = {0};
  for (int d = 2; d < std::ssize(sizes); ++d) order.push_back(d);
  order.push_back(1);
  return StridesInOrder(sizes, order);
}

void ForEachCoordinate(const Integers& sizes, const std::function<void(const Integers&)>& visit) {
  Integers at(sizes.size());
  for (int64_t left = Product(sizes); left > 0; --left) {
    visit(at);
    for (size_t d = sizes.size(); d-- > 0;) {
      if (++at[d] < sizes[d]) break;
      at[d] = 0;
    }
  }
}

Array::Array(DType dtype, Integers sizes, Integers strides)
    : dtype_(dtype),
      tensor_{{}, std::move(sizes), std::move(strides)},
      memory_(Extent(tensor_) * graph::ByteSize(dtype)) {}

double Array::Get(const Integers& at) const {
  const int64_t offset = OffsetOf(at, tensor_.strides);
  return dtype_ == DType::kF32 ? memory_.As<float>()[offset] : memory_.As<double>()[offset];
}

void Array::Set(const Integers& at, double value) {
  const int64_t offset = OffsetOf(at, tensor_.strides);
  if (dtype_ == DType::kF32) {
    memory_.As<float>()[offset] = static_cast<float>(value);
  } else {
    memory_.As<double>()[offset] = value;
  }
}

Array& Harness::Declare(const Integers& sizes, const Integers& strides, kernel::Access access) {
  Array& array = arrays_.emplace_back(dtype_, sizes, strides);
  array.tensor_.data = builder_.Buffer(dtype_, access);
  buffers_.push_back(array.memory().data());
  return array;
}

Array& Harness::Operand(const Integers& sizes, const Integers& strides) {
  Array& array = Declare(sizes, strides, kernel::Access::kRead);
  std::uniform_real_distribution<float> uniform(-1, 1);
  ForEachCoordinate(sizes, [&](const Integers& at) { array.Set(at, uniform(random_)); });
  return array;
}

const Array& Harness::CompileWith(const Integers& sizes, const Integers& strides, bool adds,
                                  const std::function<void(Epilogue)>& emit) {
  const Array& result = Declare(sizes, strides, kernel::Access::kWrite);
  emit([&](const ResultVector& r) {
    const kernel::Value address = Address(result.tensor().data, r.coordinates, strides);
    builder_.Store(address, adds ? r.value + builder_.Load(address, r.value.lanes(), r.mask) : r.value, r.mask);
  });
  runner_ = std::make_unique<Runner>(builder_, machine_.target.isa);
  return result;
}

const Array& Harness::Compile(const MatmulProblem& problem, bool adds) {
  Integers sizes = problem.a.sizes;
  sizes.back() = problem.b.sizes.back();
  return CompileWith(sizes, RowMajor(sizes), adds,
                     [&](Epilogue store) { EmitMatmul(builder_, problem, machine_, store); });
}

const Array& Harness::Compile(const ConvolutionProblem& problem, bool adds) {
  Integers sizes = {problem.input.sizes[0], problem.weight.sizes[0]};
  sizes.insert(sizes.end(), problem.result_sizes.begin(), problem.result_sizes.end());
  return CompileWith(sizes, ChannelsLast(sizes), adds,
                     [&](Epilogue store) { EmitConvolution(builder_, problem, machine_, store); });
}

const Array& Harness::Compile(const AttentionProblem& problem, bool adds) {
  Integers sizes = problem.query.sizes;
  sizes.back() = problem.value.sizes.back();
  return CompileWith(sizes, StridesInOrder(sizes, {0, 2, 1, 3}), adds,
                     [&](Epilogue store) { EmitAttention(builder_, problem, machine_, store); });
}

ConvolutionProblem UniformConvolution(const Array& input, const Array& weight, int64_t stride, int64_t padding,
                                      int64_t dilation) {
  ConvolutionProblem problem{input.tensor(), weight.tensor()};
  problem.groups = problem.input.sizes[1] / problem.weight.sizes[1];
  for (size_t d = 2; d < problem.input.sizes.size(); ++d) {
    const int64_t span = (problem.weight.sizes[d] - 1) * dilation + 1;
    problem.result_sizes.push_back((problem.input.sizes[d] + 2 * padding - span) / stride + 1);
    problem.stride.push_back(stride);
    problem.padding.push_back(padding);
    problem.dilation.push_back(dilation);
  }
  return problem;
}

}  // namespace dynamo::codegen::cpu
