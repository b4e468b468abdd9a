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

using graph::Size;
using kernel::Builder;
using kernel::Value;
using kernel::Values;

// Packing a weight costs about as much as using it for this many pixels.
constexpr int64_t kPixelsPerPackedTap = 8;
// Shorter runs of memory defeat the hardware's prefetching.
constexpr int64_t kFewestBlockChannels = 128;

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
        line_sizes_{problem.input.sizes[0]} {
    for (Size size : graph::SizeSpan(problem.weight.sizes).subspan(2)) window_.push_back(size.constant());
    // A line of the window is held in registers beside the sums, if it leaves room for enough of them.
    const int64_t registers = target.vector_registers() - 2;
    unrolled_taps_ = window_.back() <= registers / 2 ? window_.back() : 1;
    constexpr int64_t kMostPixels = 14;
    constexpr int64_t kMostProducts = 70;  // Keeps the code short.
    const int64_t most = std::min({kMostPixels, registers - unrolled_taps_, kMostProducts / unrolled_taps_});
    tile_pixels_ = EvenPiece(HintOf(width_), most);
    // A last tile that overhangs makes every tile check more of its loads, so prefer a divisor.
    for (int64_t pixels = most / 2 + 1; pixels <= most; ++pixels) {
      if (HintOf(width_) % pixels == 0) tile_pixels_ = pixels;
    }
    line_sizes_.insert(line_sizes_.end(), problem.result_sizes.begin(), problem.result_sizes.end() - 1);
  }

  // A job is some lines of pixels in some channels.
  void Emit(const Machine& machine, Epilogue epilogue) {
    const Size lines = graph::Product(line_sizes_);
    const int64_t taps = Product(window_);
    // Threads that share channels each pack the same weights, which only large images repay.
    const bool splits_channels = HintOf(lines * width_) < kPixelsPerPackedTap * taps || HintOf(lines) < machine.threads;
    const int64_t job_channels =
        splits_channels ? RoundUp(CeilDiv(channels_, EvenSplits(1, machine)), lanes_) : channels_;
    const int64_t channel_jobs = CeilDiv(channels_, job_channels);
    const Size job_lines = Share(lines, EvenSplits(channel_jobs, machine), 1);
    const int64_t job_cycles = HintOf(job_lines * width_) * CeilDiv(job_channels, lanes_) * (taps / 2 + 4);
    const Jobs jobs(channel_jobs * PieceCount(lines, job_lines), static_cast<double>(job_cycles), machine);

    // Lines overlap, so take few enough channels at a time for a window's height of them to stay in L1.
    const int64_t channel_bytes = taps / window_.back() * HintOf(problem_.input.sizes.back()) * graph::ByteSize(dtype_);
    const int64_t fitting = machine.target.l1_bytes / 2 / channel_bytes;
    const int64_t block = EvenPiece(job_channels, std::max(fitting, kFewestBlockChannels), lanes_);

    weights_ = AllocatePanels(b_, dtype_, lanes_, lanes_, block, taps);
    zeros_ = b_.Stack(dtype_, lanes_);
    b_.Store(zeros_, b_.Constant(dtype_, 0, lanes_));
    const Matrix weights{
        problem_.weight.data,
        {problem_.weight.strides[0]},
        FlatAxis(b_, graph::Sizes(window_.begin(), window_.end()), absl::MakeSpan(problem_.weight.strides).subspan(2))};
    const bool whole_vectors = channels_ % lanes_ == 0;
    jobs.ForEach(b_, [&](Value job) {
      const Values at = Unflatten(job, {PieceCount(lines, job_lines), channel_jobs});
      const Value first_line = at[0] * job_lines;
      const Value own_channels = PieceLength(at[1] * job_channels, channels_, job_channels);
      b_.For(0, own_channels, block, [&](Value offset) {
        const Value first = at[1] * job_channels + offset;
        const Value count = PieceLength(offset, own_channels, block);
        Pack(weights.From(first, b_.Index(0)), {count, b_.Index(taps), whole_vectors, taps % lanes_ == 0}, weights_);
        b_.For(first_line, first_line + PieceLength(first_line, lines, job_lines), 1, [&](Value line) {
          b_.For(0, width_, tile_pixels_, [&](Value pixel) {
            b_.For(0, count, lanes_, [&](Value c) {
              const Value mask = whole_vectors ? Value() : b_.FirstLanes(count - c, lanes_);
              EmitTile({Unflatten(line, line_sizes_), pixel, first + c, mask}, weights_.Panel(c).data, epilogue);
            });
          });
        });
      });
    });
  }

 private:
  struct Tile {
    Values line;  // The image, and every spatial coordinate but the last.
    Value first_pixel;
    Value channel;
    Value channel_mask;
  };

  void EmitTile(const Tile& tile, Value weights, Epilogue epilogue) {
    const Value input = Address(problem_.input.data, {tile.line[0], tile.channel}, problem_.input.strides);
    const Values sums = SumWindow(tile, 0, input, weights, Values(tile_pixels_, b_.Constant(dtype_, 0, lanes_)));
    // Going through memory lets one copy of the epilogue serve every pixel.
    const Value results = b_.Stack(dtype_, tile_pixels_ * lanes_);
    for (int64_t i = 0; i < tile_pixels_; ++i) b_.Store(results + i * lanes_, sums[i]);
    b_.For(0, PieceLength(tile.first_pixel, width_, tile_pixels_), 1, [&](Value i) {
      Values coordinates = tile.line;
      coordinates.insert(coordinates.begin() + 1, tile.channel);
      coordinates.push_back(tile.first_pixel + i);
      epilogue({coordinates, b_.Load(results + i * lanes_, lanes_), tile.channel_mask});
    });
  }

  // Adds the window's dimensions from `d` inwards to `sums`. `input` and `weights` account for the outer ones.
  Values SumWindow(const Tile& tile, size_t d, Value input, Value weights, const Values& sums) {
    const int64_t weight_stride = Product(absl::MakeSpan(window_).subspan(d + 1)) * lanes_;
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
    const Size size = problem_.input.sizes.back();
    const int64_t lowest = offset - problem_.padding[last_];
    const Size highest = lowest + (RoundUp(width_, tile_pixels_) - tile_pixels_) * problem_.stride[last_] +
                         (window_.back() - unrolled_taps_) * problem_.dilation[last_];
    return (lowest < 0 ? position + offset >= 0 : Value()) &
           (ProvablyLess(highest, size) ? Value() : position + offset < size);
  }

  Value LoadInput(Value input, Value position, Value inside, Value mask) {
    const Value address = input + position * problem_.input.strides.back();
    const Size stride = problem_.input.strides[1];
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
  Size width_;
  std::vector<int64_t> window_;
  graph::Sizes line_sizes_;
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
