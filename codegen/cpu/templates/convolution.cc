// A dense convolution is a matrix product whose rows are pixels and whose depth is the window. The input is never
// unfolded: each element is found as a pixel's offset plus an offset within the window.
#include "codegen/cpu/templates/convolution.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "codegen/cpu/templates/depthwise.h"
#include "codegen/cpu/templates/gemm.h"
#include "codegen/cpu/templates/matmul.h"
#include "codegen/cpu/templates/packing.h"
#include "codegen/cpu/templates/padded_input.h"
#include "codegen/cpu/templates/window.h"
#include "codegen/cpu/templates/winograd.h"
#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {
namespace {

using graph::Size;
using graph::Sizes;
using kernel::Builder;
using kernel::Value;
using kernel::Values;

bool ReadsPadding(const ConvolutionProblem& problem) {
  for (size_t d = 0; d < problem.result_sizes.size(); ++d) {
    const Size last =
        (problem.result_sizes[d] - 1) * problem.stride[d] + (problem.weight.sizes[2 + d] - 1) * problem.dilation[d];
    if (problem.padding[d] > 0 || ProvablyLessEqual(problem.input.sizes[2 + d], last)) return true;
  }
  return false;
}

// The two axes of the product's left operand, for an input (padded, if need be) that has `input_strides`.
struct Unfolding {
  Unfolding(const ConvolutionProblem& problem, const Sizes& input_strides)
      : pixel_sizes{problem.input.sizes[0]}, pixel_strides{input_strides[0]} {
    for (size_t d = 0; d < problem.result_sizes.size(); ++d) {
      pixel_sizes.push_back(problem.result_sizes[d]);
      pixel_strides.push_back(input_strides[2 + d] * problem.stride[d]);
    }
    // The window is walked in the order in which the weights lie.
    std::vector<size_t> order(input_strides.size() - 1);
    std::iota(order.begin(), order.end(), 1);
    std::ranges::sort(order, {}, [&](size_t d) { return std::pair(-HintOf(problem.weight.strides[d]), d); });
    for (size_t d : order) {
      window_sizes.push_back(problem.weight.sizes[d]);
      window_strides.push_back(input_strides[d] * (d == 1 ? 1 : problem.dilation[d - 2]));
      weight_strides.push_back(problem.weight.strides[d]);
    }
  }

  Sizes pixel_sizes;
  Sizes pixel_strides;
  Sizes window_sizes;
  Sizes window_strides;
  Sizes weight_strides;
};

// Stores the offsets of `count` pixels from `first` on. Going line by line keeps division out of the inner loop.
void ListPixelOffsets(const Unfolding& unfolding, Value first, Value count, Value offsets) {
  Builder& b = first.builder();
  const Size width = unfolding.pixel_sizes.back();
  const graph::SizeSpan line_sizes(unfolding.pixel_sizes.data(), unfolding.pixel_sizes.size() - 1);
  b.For(first / width, (first + count - 1) / width + 1, 1, [&](Value line) {
    const Value line_offset = Address(b.Index(0), Unflatten(line, line_sizes), unfolding.pixel_strides);
    const Value skipped = first - line * width;
    b.For(Max(skipped, 0), Min(skipped + count, width), 1,
          [&](Value x) { b.Store(offsets + (x - skipped), line_offset + x * unfolding.pixel_strides.back()); });
  });
}

}  // namespace

void EmitConvolution(Builder& builder, const ConvolutionProblem& problem, const Machine& machine, Epilogue epilogue) {
  Builder& b = builder;
  const StridedTensor& input = problem.input;
  const StridedTensor& weight = problem.weight;
  const Size outputs = FloorDiv(weight.sizes[0], problem.groups);
  if (problem.groups > 1 && outputs == 1 && weight.sizes[1] == 1) {
    EmitDepthwise(b, problem, machine, epilogue);
    return;
  }

  std::optional<PaddedInput> padded;
  if (ReadsPadding(problem)) padded.emplace(problem, machine.target);
  const Unfolding unfolding(problem, padded ? padded->strides() : input.strides);
  const Size pixels = graph::Product(unfolding.pixel_sizes);
  const Size depth = graph::Product(unfolding.window_sizes);
  const std::optional<Size> pixel_stride = FlatStride(unfolding.pixel_sizes, unfolding.pixel_strides);
  const Axis input_depth = FlatAxis(b, unfolding.window_sizes, unfolding.window_strides);
  const Axis weight_depth = FlatAxis(b, unfolding.window_sizes, unfolding.weight_strides);
  const Size input_group_stride = weight.sizes[1] * input.strides[1];
  const Size weight_group_stride = outputs * weight.strides[0];

  auto locate = [&](const Values& in_product) {
    Values coordinates = Unflatten(in_product[1], unfolding.pixel_sizes);
    coordinates.insert(coordinates.begin() + 1, in_product[0] * outputs + in_product[2]);
    return coordinates;
  };
  auto finish = [&](const ResultVector& result) { epilogue({locate(result.coordinates), result.value, result.mask}); };
  if (!padded && pixel_stride && !input_depth.table && !weight_depth.table) {
    const MatmulProblem product{
        {input.data, {problem.groups, pixels, depth}, {input_group_stride, *pixel_stride, input_depth.stride}},
        {weight.data, {problem.groups, depth, outputs}, {weight_group_stride, weight_depth.stride, weight.strides[0]}},
        problem.packing,
        Through(locate, problem.prefetch),
        problem.memo};
    EmitMatmul(b, product, machine, finish);
    return;
  }

  GemmShape shape{input.data.dtype(), problem.groups, pixels, outputs, depth, weight.strides[0], weight_depth.stride};
  shape.prepared_bytes_per_row = padded ? padded->bytes_per_pixel() : sizeof(int64_t);
  shape.fewest_chunk_rows = padded ? HintOf(padded->pixels_per_slab()) : 1;
  shape.right_is_packed = problem.packing != nullptr;
  shape.right_is_narrow = IsStorageOnly(weight.data.dtype());
  shape.has_memo = static_cast<bool>(problem.memo);
  const GemmPlan plan = PlanGemm(shape, machine);
  const std::optional<WinogradPlan> winograd = PlanWinograd(problem, machine);
  if (winograd && machine.choice == 0 && winograd->jobs.cycles < plan.jobs.cycles) {
    EmitWinograd(b, problem, *winograd, epilogue);
    return;
  }
  auto weights = [&](Value data, Value group) {
    return Matrix{data + group * weight_group_stride,
                  {weight.strides[0]},
                  FlatAxis(data.builder(), unfolding.window_sizes, unfolding.weight_strides)};
  };
  if (shape.right_is_packed) problem.packing->Emit(plan, weights, b);
  auto left = [&](Value group, Value first, Value count) {
    const Value offsets = b.Scratch(graph::DType::kI64, plan.chunk_rows);
    ListPixelOffsets(unfolding, first, count, offsets);
    const Value data =
        padded ? padded->Copy(group, first, count, plan.chunk_rows) : input.data + group * input_group_stride;
    return Matrix{data, {.table = offsets}, input_depth};
  };
  auto right = [&](Value group) {
    if (shape.right_is_packed) return problem.packing->Packed(group);
    return Matrix{weight.data + group * weight_group_stride, {weight.strides[0]}, weight_depth};
  };
  EmitGemm(b, plan, {left, right, problem.memo}, finish, Through(locate, problem.prefetch));
}

}  // namespace dynamo::codegen::cpu
