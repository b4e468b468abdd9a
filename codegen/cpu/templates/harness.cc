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

int64_t Extent(Integers sizes, const Integers& strides) {
  for (int64_t& coordinate : sizes) --coordinate;
  return OffsetOf(sizes, strides) + 1;
}

}  // namespace

Integers ToIntegers(graph::SizeSpan sizes) {
  Integers integers;
  for (graph::Size size : sizes) integers.push_back(size.constant());
  return integers;
}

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
      sizes_(std::move(sizes)),
      strides_(std::move(strides)),
      memory_(Extent(sizes_, strides_) * graph::ByteSize(dtype)) {}

double Array::Get(const Integers& at) const {
  const int64_t offset = OffsetOf(at, strides_);
  return dtype_ == DType::kF32 ? memory_.As<float>()[offset] : memory_.As<double>()[offset];
}

void Array::Set(const Integers& at, double value) {
  const int64_t offset = OffsetOf(at, strides_);
  if (dtype_ == DType::kF32) {
    memory_.As<float>()[offset] = static_cast<float>(value);
  } else {
    memory_.As<double>()[offset] = value;
  }
}

Array& Harness::Declare(const Integers& sizes, const Integers& strides, kernel::Access access) {
  Array& array = arrays_.emplace_back(dtype_, sizes, strides);
  array.data_ = builder_.Buffer(dtype_, access);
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
    const kernel::Value address = Address(result.tensor().data, r.coordinates, ToSizes(strides));
    builder_.Store(address, adds ? r.value + builder_.Load(address, r.value.lanes(), r.mask) : r.value, r.mask);
  });
  // The tiles of an instruction set that this machine lacks can still be checked, as pairs of narrower vectors.
  const Isa isa = machine_.target.isa;
  runner_ = std::make_unique<Runner>(builder_, HostSupports(isa) ? isa : HostIsas().front());
  return result;
}

const Array& Harness::Compile(const MatmulProblem& problem, bool adds) {
  Integers sizes = ToIntegers(problem.a.sizes);
  sizes.back() = problem.b.sizes.back().constant();
  return CompileWith(sizes, RowMajor(sizes), adds,
                     [&](Epilogue store) { EmitMatmul(builder_, problem, machine_, store); });
}

const Array& Harness::Compile(const ConvolutionProblem& problem, bool adds) {
  Integers sizes = ToIntegers(problem.result_sizes);
  sizes.insert(sizes.begin(), {problem.input.sizes[0].constant(), problem.weight.sizes[0].constant()});
  return CompileWith(sizes, ChannelsLast(sizes), adds,
                     [&](Epilogue store) { EmitConvolution(builder_, problem, machine_, store); });
}

const Array& Harness::Compile(const AttentionProblem& problem, bool adds) {
  Integers sizes = ToIntegers(problem.query.sizes);
  sizes.back() = problem.value.sizes.back().constant();
  return CompileWith(sizes, StridesInOrder(sizes, {0, 2, 1, 3}), adds,
                     [&](Epilogue store) { EmitAttention(builder_, problem, machine_, store); });
}

ConvolutionProblem UniformConvolution(const Array& input, const Array& weight, int64_t stride, int64_t padding,
                                      int64_t dilation) {
  ConvolutionProblem problem{input.tensor(), weight.tensor()};
  problem.groups = input.sizes()[1] / weight.sizes()[1];
  for (size_t d = 2; d < problem.input.sizes.size(); ++d) {
    const int64_t span = (weight.sizes()[d] - 1) * dilation + 1;
    problem.result_sizes.push_back((input.sizes()[d] + 2 * padding - span) / stride + 1);
    problem.stride.push_back(stride);
    problem.padding.push_back(padding);
    problem.dilation.push_back(dilation);
  }
  return problem;
}

}  // namespace dynamo::codegen::cpu
