// Vectors run along the channels. A tile is a run of pixels in the last spatial dimension, which share their loads.
#include "codegen/cpu/templates/depthwise.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "codegen/cpu/templates/panel.h"
#include "codegen/cpu/templates/window.h"
#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {
namespace {

using kernel::Builder;
using kernel::Value;
using kernel::Values;

class Depthwise {
 public:
  Depthwise(Builder& b, const ConvolutionProblem& problem, const Target& target)
      : b_(b),
        problem_(problem),
        dtype_(problem.input.data.dtype()),
        channels_(problem.groups),
        lanes_(LanesFor(channels_, dtype_, target)),
        last_(problem.result_sizes.size() - 1),
        width_(problem.result_sizes.back()),
        window_(absl::MakeSpan(problem.weight.sizes).subspan(2)) {
    // A line of the window is held in registers beside the sums, if it leaves room for enough of them.
    const int64_t registers = target.vector_registers() - 2;
    unrolled_taps_ = window_.back() <= registers / 2 ? window_.back() : 1;
    constexpr int64_t kMostPixels = 14;
    constexpr int64_t kMostProducts = 70;  // Keeps the code short.
    tile_pixels_ =
        EvenPiece(width_, std::min({kMostPixels, registers - unrolled_taps_, kMostProducts / unrolled_taps_}));
  }

  void Emit(const Machine& machine, Epilogue epilogue) {
    // A job is a line of pixels.
    std::vector<int64_t> line_sizes = {problem_.input.sizes[0]};
    line_sizes.insert(line_sizes.end(), problem_.result_sizes.begin(), problem_.result_sizes.end() - 1);
    const int64_t taps = Product(window_);
    const Jobs jobs(Product(line_sizes), static_cast<double>(width_ * CeilDiv(channels_, lanes_) * (taps / 2 + 4)),
                    machine);

    weights_ = AllocatePanels(b_, dtype_, lanes_, lanes_, channels_, taps);
    const Axis tap_axis = FlatAxis(b_, window_, absl::MakeSpan(problem_.weight.strides).subspan(2));
    Pack({problem_.weight.data, {problem_.weight.strides[0]}, tap_axis},
         {b_.Index(channels_), b_.Index(taps), channels_ % lanes_ == 0, taps % lanes_ == 0}, weights_);
    zeros_ = b_.Stack(dtype_, lanes_);
    b_.Store(zeros_, b_.Constant(dtype_, 0, lanes_));
    const Value results = b_.Stack(dtype_, tile_pixels_ * lanes_);

    jobs.ForEach(b_, [&](Value job) {
      const Values line = Unflatten(job, line_sizes);
      b_.For(0, width_, tile_pixels_, [&](Value first) {
        b_.ForVectors(channels_, lanes_, [&](Value channel, Value mask) {
          const Tile tile{line, first, mask};
          const Values sums =
              SumWindow(tile, 0, Address(problem_.input.data, {line[0], channel}, problem_.input.strides),
                        weights_.Panel(channel).data, Values(tile_pixels_, b_.Constant(dtype_, 0, lanes_)));
          for (int64_t i = 0; i < tile_pixels_; ++i) b_.Store(results + i * lanes_, sums[i]);
          b_.For(0, PieceLength(first, width_, tile_pixels_), 1, [&](Value i) {
            Values coordinates = line;
            coordinates.insert(coordinates.begin() + 1, channel);
            coordinates.push_back(first + i);
            epilogue({coordinates, b_.Load(results + i * lanes_, lanes_), mask});
          });
        });
      });
    });
  }

 private:
  struct Tile {
    Values line;  // The image, and every spatial coordinate but the last.
    Value first_pixel;
    Value channel_mask;
  };

  // Adds the window's dimensions from `d` inwards to `sums`. `input` and `weights` account for the outer ones.
  Values SumWindow(const Tile& tile, size_t d, Value input, Value weights, const Values& sums) {
    const int64_t weight_stride = Product(window_.subspan(d + 1)) * lanes_;
    return b_.For(0, window_[d], d == last_ ? unrolled_taps_ : 1, sums, [&](Value tap, const Values& so_far) {
      const Value pixel = d == last_ ? tile.first_pixel : tile.line[1 + d];
      const Value position = pixel * problem_.stride[d] + tap * problem_.dilation[d] - problem_.padding[d];
      const Value inner_weights = weights + tap * weight_stride;
      if (d == last_) return SumLine(tile, input, position, inner_weights, so_far);
      auto inner = [&] {
        return SumWindow(tile, d + 1, input + position * problem_.input.strides[2 + d], inner_weights, so_far);
      };
      return b_.If((position >= 0) & (position < problem_.input.sizes[2 + d]), inner, [&] { return so_far; });
    });
  }

  // Loads each input once, from `position` on, and adds it to every pixel that it reaches.
  Values SumLine(const Tile& tile, Value input, Value position, Value weights, Values sums) {
    std::map<int64_t, std::vector<std::pair<int64_t, Value>>> uses;
    for (int64_t tap = 0; tap < unrolled_taps_; ++tap) {
      const Value weight = b_.Load(weights + tap * lanes_, lanes_);
      for (int64_t pixel = 0; pixel < tile_pixels_; ++pixel) {
        uses[pixel * problem_.stride[last_] + tap * problem_.dilation[last_]].emplace_back(pixel, weight);
      }
    }
    for (const auto& [offset, users] : uses) {
      const Value element = LoadInput(input, position + offset, Inside(position, offset), tile.channel_mask);
      for (const auto& [pixel, weight] : users) sums[pixel] = b_.Fma(element, weight, sums[pixel]);
    }
    return sums;
  }

  // Whether `position + offset` is within the input. Absent if that holds for every tile, as it does for most offsets.
  Value Inside(Value position, int64_t offset) const {
    const int64_t size = problem_.input.sizes.back();
    const int64_t lowest = offset - problem_.padding[last_];
    const int64_t highest = lowest + (RoundUp(width_, tile_pixels_) - tile_pixels_) * problem_.stride[last_] +
                            (window_.back() - unrolled_taps_) * problem_.dilation[last_];
    return (lowest < 0 ? position + offset >= 0 : Value()) & (highest >= size ? position + offset < size : Value());
  }

  Value LoadInput(Value input, Value position, Value inside, Value mask) {
    const Value address = input + position * problem_.input.strides.back();
    const int64_t stride = problem_.input.strides[1];
    if (stride != 1) return b_.LoadStrided(address, stride, lanes_, mask & inside);
    if (inside.AsConstant() == 0) return b_.Constant(dtype_, 0, lanes_);
    return b_.Load(inside ? b_.Select(inside, address, zeros_) : address, lanes_, mask);
  }

  Builder& b_;
  const ConvolutionProblem& problem_;
  graph::DType dtype_;
  int64_t channels_;
  int lanes_;
  size_t last_;  // The last spatial dimension.
  int64_t width_;
  absl::Span<const int64_t> window_;
  int64_t unrolled_taps_;
  int64_t tile_pixels_;
  Panels weights_{};
  Value zeros_;
};

}  // namespace

void EmitDepthwise(Builder& b, const ConvolutionProblem& problem, const Machine& machine, Epilogue epilogue) {
  Depthwise(b, problem, machine.target).Emit(machine, epilogue);
}

}  // namespace dynamo::codegen::cpu
