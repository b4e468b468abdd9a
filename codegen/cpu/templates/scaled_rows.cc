#include "codegen/cpu/templates/scaled_rows.h"

#include <algorithm>
#include <cstdint>

#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {
namespace {

using graph::Size;
using kernel::Builder;
using kernel::Value;
using kernel::Values;

constexpr int64_t kMostRows = 4;
constexpr int64_t kLeastBytes = 256 << 10;
constexpr int64_t kLeastColumns = 128;
// Memory delivers most when a core reads a few distant places at once.
constexpr int kStreams = 4;
constexpr int64_t kMostPrefetchBytes = 3 << 10;

// The sums for some columns of all rows.
struct Block {
  const GemmShape& shape;
  Matrix left;
  Matrix right;
  ResultBlock sums;

  void Clear() const {
    Builder& b = sums.results.builder();
    const Value zero = b.Constant(shape.dtype, 0, sums.lanes);
    b.For(0, sums.rows * sums.stride, sums.lanes, [&](Value i) { b.Store(sums.results + i, zero); });
  }

  void Add(const Values& depths) const {
    Builder& b = sums.results.builder();
    const int64_t ahead = std::min(HintOf(shape.right_depth_stride), kMostPrefetchBytes / graph::ByteSize(shape.dtype));
    b.For(0, sums.rows, 1, [&](Value row) {
      Values factors;
      for (Value k : depths) factors.push_back(b.Load(left.At(row, k)));
      b.For(0, sums.columns, sums.lanes, [&](Value column) {
        const Value mask = sums.whole_vectors ? Value() : b.FirstLanes(sums.columns - column, sums.lanes);
        const Value address = sums.results + (row * sums.stride + column);
        Value sum = b.Load(address, sums.lanes);
        for (size_t i = 0; i < depths.size(); ++i) {
          const Value source = right.At(column, depths[i]);
          b.Prefetch(source + ahead, 1);
          sum = b.Fma(factors[i], b.Cast(b.Load(source, sums.lanes, mask), shape.dtype), sum);
        }
        b.Store(address, sum);
      });
    });
  }
};

}  // namespace

bool SuitsScaledRows(const GemmShape& shape) {
  return HintOf(shape.rows) <= kMostRows && HintOf(shape.columns) >= kLeastColumns && shape.right_column_stride == 1 &&
         HintOf(shape.columns * shape.depth) * graph::ByteSize(shape.dtype) >= kLeastBytes;
}

void EmitScaledRows(Builder& b, const GemmShape& shape, const Machine& machine, const GemmOperands& operands,
                    Epilogue epilogue) {
  const int lanes = LanesFor(shape.columns, shape.dtype, machine.target);
  const int64_t element_bytes = graph::ByteSize(shape.dtype);
  const int64_t share = HintOf(Share(shape.columns, EvenSplits(shape.batch, machine), lanes));
  const int64_t width = EvenPiece(share, machine.target.l1_bytes / 2 / element_bytes, lanes);
  const Size pieces = PieceCount(shape.columns, width);
  // It runs at the speed of memory, which has no arithmetic to hide behind.
  constexpr double kCyclesPerByte = 0.1;
  const Jobs jobs(shape.batch * pieces,
                  kCyclesPerByte * static_cast<double>(width * HintOf(shape.depth) * element_bytes), machine);
  jobs.ForEach(b, [&](Value job) {
    const Values at = Unflatten(job, {shape.batch, pieces});
    const Value first = at[1] * width;
    const Block block{shape,
                      operands.left(at[0], b.Index(0), b.Index(shape.rows)),
                      operands.right(at[0]).From(first, b.Index(0)),
                      {b.Scratch(shape.dtype, shape.rows * width),
                       width,
                       b.Index(shape.rows),
                       PieceLength(first, shape.columns, width),
                       lanes,
                       Divides(lanes, shape.columns),
                       {at[0], b.Index(0), first}}};
    block.Clear();
    const Size length = FloorDiv(shape.depth, kStreams);
    b.For(0, length, 1, [&](Value k) {
      Values depths;
      for (int stream = 0; stream < kStreams; ++stream) depths.push_back(k + length * stream);
      block.Add(depths);
    });
    if (!Divides(kStreams, shape.depth)) b.For(length * kStreams, shape.depth, 1, [&](Value k) { block.Add({k}); });
    RunEpilogue(block.sums, epilogue);
  });
}

}  // namespace dynamo::codegen::cpu
