#include "codegen/cpu/templates/winograd.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>

#include "codegen/cpu/templates/panel.h"

namespace dynamo::codegen::cpu {
namespace {

using graph::Size;
using kernel::Builder;
using kernel::ScalarOp;
using kernel::Value;
using kernel::Values;

constexpr graph::DType kF32 = graph::DType::kF32;
constexpr int64_t kLine = kCacheLineBytes / sizeof(float);
// While the squares of both operands sum to less, nothing that is computed from them can overflow.
constexpr double kMostSumOfSquares = 1e30;

// The algorithm in one dimension: the results are ResultsOf(the products of PixelsOf and WeightsOf, pair by pair).
Values PixelsOf(const Values& d) { return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]}; }
Values WeightsOf(const Values& g) { return {g[0], (g[0] + g[2]) + g[1], (g[0] + g[2]) - g[1], g[2]}; }
Values ResultsOf(const Values& m) {
  Builder& b = m[0].builder();
  return {b.Fma(m[1] + m[2], 0.5, m[0]), b.Fma(m[1] - m[2], 0.5, m[3])};
}

// Applies `transform` to each row of a row-major square, and then to each column.
Values InBothDimensions(Values square, size_t side, Values (*transform)(const Values&)) {
  for (int dimension = 0; dimension < 2; ++dimension) {
    const size_t rows = square.size() / side;
    Values transposed;
    for (size_t r = 0; r < rows; ++r) {
      const Values row = transform({square.data() + r * side, square.data() + (r + 1) * side});
      transposed.resize(row.size() * rows);
      for (size_t i = 0; i < row.size(); ++i) transposed[i * rows + r] = row[i];
    }
    square = transposed;
  }
  return square;
}

Value SumOfSquares(const Values& values, Value so_far) {
  Value sum = values[0] * values[0];
  for (size_t i = 1; i < values.size(); ++i) sum = sum.builder().Fma(values[i], values[i], sum);
  return so_far + sum;
}

class WinogradTask {
 public:
  WinogradTask(Builder& b, const ConvolutionProblem& problem, const WinogradPlan& plan)
      : b_(b),
        problem_(problem),
        plan_(plan),
        tile_(plan.tile),
        patches_(graph::Product(plan.patch_sizes)),
        outputs_(problem.weight.sizes[0].constant()),
        channels_(problem.weight.sizes[1].constant()),
        // The spare lines keep the 16 parts in different cache sets.
        pixel_stride_(tile_.rows * plan.block_channels + kLine),
        weight_stride_(plan.block_channels * tile_.width() + kLine),
        sums_stride_(RoundUp(plan.job_outputs, tile_.width()) + tile_.lanes),
        zeros_(b.Scratch(kF32, plan.block_channels)),
        pixels_(b.Scratch(kF32, plan.chunk_patches / tile_.rows * kPatchPixels * pixel_stride_)),
        window_(b.Scratch(kF32, kTaps * plan.block_channels * tile_.width())),
        weights_(b.Scratch(kF32, kPatchPixels * weight_stride_)),
        sums_(b.Scratch(kF32, plan.chunk_patches * kPatchResults * sums_stride_)) {}

  void Emit(Value task, Epilogue epilogue) {
    const Values at = Unflatten(
        task, {PieceCount(patches_, plan_.job_patches), CeilDiv(outputs_, plan_.job_outputs), plan_.job_chunks()});
    const Range patches = Piece(at[0] * plan_.job_patches, patches_, plan_.job_patches);
    const Range outputs = Piece(at[1] * plan_.job_outputs, outputs_, plan_.job_outputs);
    const Range chunk = PieceOf(patches, at[2] * plan_.chunk_patches, plan_.chunk_patches);
    b_.If(chunk.count > 0, [&] {
      Clear(zeros_, b_.Index(plan_.block_channels));
      Clear(sums_, b_.Index(plan_.chunk_patches * kPatchResults * sums_stride_));
      ForPieces({b_.Index(0), b_.Index(channels_)}, channels_, plan_.block_channels,
                [&](const Range& channels) { AddBlock(chunk, channels, outputs); });
      Finish(chunk, outputs, epilogue);
    });
  }

 private:
  Value Zero() const { return b_.Constant(kF32, 0, tile_.lanes); }
  Value IsModerate(Value squares) const { return b_.Reduce(ScalarOp::kAnd, squares < kMostSumOfSquares); }

  void Clear(Value data, Value count) {
    b_.For(0, count, tile_.lanes, [&](Value i) { b_.Store(data + i, Zero()); });
  }

  void AddBlock(const Range& chunk, const Range& channels, const Range& outputs) {
    const Value pixels_suit = TransformPatches(chunk, channels);
    ForPieces(outputs, plan_.job_outputs, tile_.width(), [&](const Range& panel) {
      PackWindow(channels, panel);
      const Value suits = pixels_suit & TransformWindow(channels.count, panel.count);
      const Value is_last = panel.first + tile_.width() >= outputs.first + outputs.count;
      const Value next_window = WindowAt(b_.Select(is_last, outputs.first, panel.first + tile_.width()),
                                         b_.Select(is_last, channels.first + plan_.block_channels, channels.first));
      b_.For(0, chunk.count, tile_.rows, [&](Value strip) {
        const Value sums = sums_ + (strip * (kPatchResults * sums_stride_) + (panel.first - outputs.first));
        b_.If(suits, [&] { AddTransformed(strip, channels.count, next_window, sums); });
        b_.If(~suits, [&] { AddDirectly(chunk.first + strip, channels, sums); });
      });
    });
  }

  // Where pixel (y, x) of a patch has its first channel. Patches beyond the last repeat it.
  Value PixelAt(Value patch, Value y, Value x, Value channel) {
    const StridedTensor& input = problem_.input;
    const Values at = Unflatten(Min(patch, patches_ - 1), plan_.patch_sizes);
    y = at[1] * 2 + y - problem_.padding[0];
    x = at[2] * 2 + x - problem_.padding[1];
    const Value inside = ((y >= 0) & (y < input.sizes[2])) & ((x >= 0) & (x < input.sizes[3]));
    return b_.Select(inside, Address(input.data, {at[0], channel, y, x}, input.strides), zeros_);
  }

  Value LoadChannels(Value pixel, Value first, Value count) {
    return b_.Load(pixel + first, tile_.lanes,
                   channels_ % tile_.lanes == 0 ? Value() : b_.FirstLanes(count - first, tile_.lanes));
  }

  // The left operand of one of a strip's 16 products.
  Matrix StripOf(Value data, Value pixel) const { return {data + pixel * pixel_stride_, {plan_.block_channels}, {1}}; }
  Value TransformedStrip(Value strip) const { return pixels_ + strip / tile_.rows * (kPatchPixels * pixel_stride_); }

  // Returns whether the values suit the algorithm.
  Value TransformPatches(const Range& chunk, const Range& channels) {
    const Value rows = (chunk.count + (tile_.rows - 1)) / tile_.rows * tile_.rows;
    return IsModerate(b_.For(0, rows, 1, {Zero()}, [&](Value row, const Values& so_far) {
      Values sources;
      sources.reserve(kPatchPixels);
      for (int i = 0; i < kPatchPixels; ++i) {
        sources.push_back(PixelAt(chunk.first + row, b_.Index(i / 4), b_.Index(i % 4), channels.first));
      }
      return b_.For(0, channels.count, tile_.lanes, so_far, [&](Value channel, const Values& squares) {
        Values patch;
        for (Value source : sources) patch.push_back(LoadChannels(source, channel, channels.count));
        const Value more = SumOfSquares(patch, squares[0]);
        patch = InBothDimensions(patch, 4, PixelsOf);
        for (int i = 0; i < kPatchPixels; ++i) {
          b_.Store(StripOf(TransformedStrip(row), b_.Index(i)).At(row % tile_.rows, channel), patch[i]);
        }
        return Values{more};
      });
    })[0]);
  }

  Value WindowAt(Value output, Value channel) const {
    return Address(problem_.weight.data, {output, channel}, problem_.weight.strides);
  }

  // One tap of the packed window, as a right operand.
  Matrix Tap(Value tap) const {
    const int64_t width = tile_.width();
    if (IsContiguousWindow(problem_.weight)) return {window_ + tap * width, {1}, {kTaps * width}};
    return {window_ + tap * (plan_.block_channels * width), {1}, {width}};
  }

  void PackWindow(const Range& channels, const Range& panel) {
    const graph::Sizes& strides = problem_.weight.strides;
    const Value first = WindowAt(panel.first, channels.first);
    PackExtent extent{panel.count, channels.count, PiecesAreWhole(outputs_, plan_.job_outputs, tile_.width()),
                      channels_ % tile_.lanes == 0};
    if (IsContiguousWindow(problem_.weight)) {
      extent.depth = extent.depth * kTaps;
      Pack({first, {strides[0]}, {1}}, extent, {window_, tile_.lanes, tile_.width(), kTaps * plan_.block_channels});
      return;
    }
    b_.For(0, kTaps, 1, [&](Value tap) {
      Pack({first + (tap / 3 * strides[2] + tap % 3 * strides[3]), {strides[0]}, {strides[1]}}, extent,
           {Tap(tap).data, tile_.lanes, tile_.width(), plan_.block_channels});
    });
  }

  Matrix TransformedWindow(Value pixel) const { return {weights_ + pixel * weight_stride_, {1}, {tile_.width()}}; }

  // Returns whether the values suit the algorithm.
  Value TransformWindow(Value channels, Value outputs) {
    const Values none = {Zero(), b_.Constant(graph::DType::kBool, 0, tile_.lanes)};
    const Values found = b_.For(0, channels, 1, none, [&](Value channel, const Values& before) {
      return b_.For(0, tile_.width(), tile_.lanes, before, [&](Value output, const Values& so_far) {
        Values window;
        Value has_zero;
        for (int i = 0; i < kTaps; ++i) {
          window.push_back(b_.Load(Tap(b_.Index(i)).At(output, channel), tile_.lanes));
          has_zero = has_zero ? has_zero | Equal(window.back(), 0) : Equal(window.back(), 0);
        }
        if (!PiecesAreWhole(outputs_, plan_.job_outputs, tile_.width())) {
          has_zero = has_zero & b_.FirstLanes(outputs - output, tile_.lanes);
        }
        const Value squares = SumOfSquares(window, so_far[0]);
        window = InBothDimensions(window, 3, WeightsOf);
        for (int i = 0; i < kPatchPixels; ++i) b_.Store(TransformedWindow(b_.Index(i)).At(output, channel), window[i]);
        return Values{squares, so_far[1] | has_zero};
      });
    });
    return IsModerate(found[0]) & ~b_.Reduce(ScalarOp::kOr, found[1]);
  }

  Tile TileOf(const Matrix& left, const Matrix& right, Value channels) const {
    return {tile_, left, right, channels, std::gcd(channels_, plan_.block_channels)};
  }

  void AddTransformed(Value strip, Value channels, Value next_window, Value sums) {
    const int64_t size = tile_.rows * tile_.width();
    const Value products = b_.Scratch(kF32, kPatchPixels * size);
    b_.For(0, kPatchPixels, 1, [&](Value pixel) {
      Tile tile = TileOf(StripOf(TransformedStrip(strip), pixel), TransformedWindow(pixel), channels);
      if (IsContiguousWindow(problem_.weight)) {
        tile.lookahead = Lookahead{next_window,
                                   tile_.width(),
                                   kTaps * plan_.block_channels,
                                   problem_.weight.strides[0],
                                   plan_.chunk_patches / tile_.rows * kPatchPixels,
                                   plan_.block_channels,
                                   strip / tile_.rows * kPatchPixels + pixel};
      }
      MultiplyTile(tile, products + pixel * size, tile_.width(), TileResult::kStore);
    });
    b_.For(0, tile_.rows, 1, [&](Value row) {
      b_.For(0, tile_.width(), tile_.lanes, [&](Value output) {
        Values square;
        square.reserve(kPatchPixels);
        for (int i = 0; i < kPatchPixels; ++i) {
          square.push_back(b_.Load(products + (i * size + row * tile_.width() + output), tile_.lanes));
        }
        square = InBothDimensions(square, 4, ResultsOf);
        for (int i = 0; i < kPatchResults; ++i) {
          const Value address = sums + ((row * kPatchResults + i) * sums_stride_ + output);
          b_.Store(address, b_.Load(address, tile_.lanes) + square[i]);
        }
      });
    });
  }

  void AddDirectly(Value first_patch, const Range& channels, Value sums) {
    const Value copy = b_.Scratch(kF32, kPatchPixels * pixel_stride_);
    b_.For(0, tile_.rows, 1, [&](Value row) {
      b_.For(0, kPatchPixels, 1, [&](Value pixel) {
        const Value source = PixelAt(first_patch + row, pixel / 4, pixel % 4, channels.first);
        b_.For(0, channels.count, tile_.lanes, [&](Value channel) {
          b_.Store(StripOf(copy, pixel).At(row, channel), LoadChannels(source, channel, channels.count));
        });
      });
    });
    b_.For(0, kTaps, 1, [&](Value tap) {
      b_.For(0, kPatchResults, 1, [&](Value result) {
        const Value pixel = (result / 2 + tap / 3) * 4 + result % 2 + tap % 3;
        MultiplyTile(TileOf(StripOf(copy, pixel), Tap(tap), channels.count), sums + result * sums_stride_,
                     kPatchResults * sums_stride_, TileResult::kAdd);
      });
    });
  }

  void Finish(const Range& chunk, const Range& outputs, Epilogue epilogue) {
    b_.For(0, chunk.count, 1, [&](Value row) {
      const Values at = Unflatten(chunk.first + row, plan_.patch_sizes);
      b_.For(0, PieceLength(at[1] * 2, problem_.result_sizes[0], 2), 1, [&](Value y) {
        b_.For(0, PieceLength(at[2] * 2, problem_.result_sizes[1], 2), 1, [&](Value x) {
          b_.For(0, outputs.count, tile_.lanes, [&](Value output) {
            epilogue({{at[0], outputs.first + output, at[1] * 2 + y, at[2] * 2 + x},
                      b_.Load(sums_ + ((row * kPatchResults + y * 2 + x) * sums_stride_ + output), tile_.lanes),
                      outputs_ % tile_.lanes == 0 ? Value() : b_.FirstLanes(outputs.count - output, tile_.lanes)});
          });
        });
      });
    });
  }

  Builder& b_;
  const ConvolutionProblem& problem_;
  const WinogradPlan& plan_;
  const TileShape& tile_;
  Size patches_;
  int64_t outputs_;
  int64_t channels_;
  int64_t pixel_stride_;
  int64_t weight_stride_;
  int64_t sums_stride_;
  Value zeros_;    // Stands for each pixel of the padding.
  Value pixels_;   // A chunk's transformed patches: [strip, pixel, row, channel].
  Value window_;   // A panel of the weights as they are.
  Value weights_;  // That panel transformed: [pixel, channel, output].
  Value sums_;     // A chunk's results: [patch, result, output].
};

}  // namespace

void EmitWinograd(Builder& builder, const ConvolutionProblem& problem, const WinogradPlan& plan, Epilogue epilogue) {
  plan.jobs.ForEach(builder, [&](Value task) { WinogradTask(builder, problem, plan).Emit(task, epilogue); });
}

}  // namespace dynamo::codegen::cpu
