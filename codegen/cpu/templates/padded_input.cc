#include "codegen/cpu/templates/padded_input.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ranges>

#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {
namespace {

using graph::Size;
using kernel::Builder;
using kernel::Value;
using kernel::Values;

// How many input positions one window spans in spatial dimension `d`.
int64_t WindowSpan(const ConvolutionProblem& problem, size_t d) {
  return (problem.weight.sizes[2 + d].constant() - 1) * problem.dilation[d] + 1;
}

}  // namespace

PaddedInput::PaddedInput(const ConvolutionProblem& problem, const Target& target)
    : problem_(problem), sizes_{problem.input.sizes[0], problem.weight.sizes[1]}, strides_(problem.input.sizes.size()) {
  for (size_t d = 0; d < problem.result_sizes.size(); ++d) {
    sizes_.push_back((problem.result_sizes[d] - 1) * problem.stride[d] + WindowSpan(problem, d));
    if (d > 0) order_.push_back(2 + d);
  }
  const bool channels_last = HintOf(problem.input.strides[1]) < HintOf(problem.input.strides.back()) && sizes_[1] != 1;
  order_.insert(channels_last ? order_.end() : order_.begin(), 1);

  lanes_ = LanesFor(sizes_[order_.back()], problem.input.data.dtype(), target);
  Size extent = 1;
  for (size_t d : std::views::reverse(order_)) {
    strides_[d] = extent;
    extent *= sizes_[d];
    // Innermost runs take an odd number of vectors, so that a window's lines fall in different cache sets.
    if (d == order_.back()) extent = (FloorDiv(graph::CeilDiv(extent, lanes_), 2) * 2 + 1) * lanes_;
  }
  strides_[2] = extent;
  strides_[0] = extent * sizes_[2];
}

Size PaddedInput::pixels_per_slab() const { return graph::Product(graph::SizeSpan(problem_.result_sizes).subspan(1)); }

int64_t PaddedInput::bytes_per_pixel() const {
  return CeilDiv(HintOf(strides_[0]) * graph::ByteSize(problem_.input.data.dtype()),
                 HintOf(graph::Product(problem_.result_sizes)));
}

Value PaddedInput::SlabOf(Value pixel) const {
  const Values at = Unflatten(pixel, {sizes_[0], problem_.result_sizes[0], pixels_per_slab()});
  return at[0] * sizes_[2] + at[1] * problem_.stride[0];
}

Value PaddedInput::Copy(Value group, Value first, Value count, int64_t most) const {
  Builder& b = first.builder();
  const StridedTensor& input = problem_.input;
  const int64_t span = WindowSpan(problem_, 0);
  // Each step to the next line of pixels advances by the stride within an image, and by a window between images.
  const Size steps = CeilDiv(most - 1, pixels_per_slab());
  const Size image_steps = CeilDiv(steps, problem_.result_sizes[0]);
  const Size slabs = span + steps * problem_.stride[0] + image_steps * std::max<int64_t>(span - problem_.stride[0], 0);
  const Value copy = b.Scratch(input.data.dtype(), Min(slabs, sizes_[0] * sizes_[2]) * strides_[2]);

  const Value origin = copy - SlabOf(first) * strides_[2];
  b.For(SlabOf(first), SlabOf(first + count - 1) + span, 1, [&](Value slab) {
    const Values at = Unflatten(slab, {sizes_[0], sizes_[2]});
    const Value position = at[1] - problem_.padding[0];
    CopyDimensions(0, Address(input.data, {at[0], group * sizes_[1], position}, input.strides),
                   origin + slab * strides_[2], (position >= 0) & (position < input.sizes[2]));
  });
  return origin;
}

void PaddedInput::CopyDimensions(size_t level, Value from, Value to, Value inside) const {
  Builder& b = from.builder();
  const size_t d = order_[level];
  const int64_t padding = d == 1 ? 0 : problem_.padding[d - 2];
  const Size size = d == 1 ? sizes_[1] : problem_.input.sizes[d];
  const Size stride = problem_.input.strides[d];
  if (level + 1 < order_.size()) {
    b.For(0, sizes_[d], 1, [&](Value i) {
      const Value position = i - padding;
      CopyDimensions(level + 1, from + position * stride, to + i * strides_[d],
                     d == 1 ? inside : inside & (position >= 0) & (position < size));
    });
    return;
  }
  b.For(0, sizes_[d], lanes_, [&](Value i) {
    auto load = [&] {
      Value mask = d == 1 && Divides(lanes_, size) ? Value() : b.FirstLanes(size + padding - i, lanes_);
      if (padding > 0)
        mask = mask & (b.Iota(graph::DType::kI32, lanes_) >= b.Cast(Max(padding - i, 0), graph::DType::kI32));
      return Values{b.LoadStrided(from + (i - padding) * stride, stride, lanes_, mask)};
    };
    b.Store(to + i, b.If(inside, load, [&] { return Values{b.Constant(from.dtype(), 0, lanes_)}; }).front());
  });
}

}  // namespace dynamo::codegen::cpu
