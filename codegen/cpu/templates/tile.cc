#include "codegen/cpu/templates/tile.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {
namespace {

using kernel::Builder;
using kernel::Value;
using kernel::Values;

// Each row may need a general register of its own, and all may fall in one set of an eight-way cache.
constexpr int kMostRows = 8;
constexpr int kMostVectors = 8;
// A round of the loop takes several steps, since a core that two threads share has no instructions to spare.
constexpr int64_t kMostStepsPerRound = 8;
constexpr int64_t kInstructionsPerRound = 160;

int64_t StepsPerRound(const TileShape& shape) {
  const int64_t instructions = shape.rows * shape.vectors + shape.rows + shape.vectors;
  return std::min<int64_t>(std::bit_floor<uint64_t>(kInstructionsPerRound / instructions), kMostStepsPerRound);
}

}  // namespace

double TileShape::StepCycles() const {
  const double multiplies = rows * vectors;
  const double loads = rows + vectors;
  constexpr double kMultiplyLatency = 4;
  const double l2_cycles_per_vector = lanes > 8 ? 2.5 : 2;
  constexpr double kCyclesPerInstruction = 0.25;
  // Loads and the loop itself are never quite free, least of all on a shared core. That favours large, square tiles.
  const double overhead = 0.06 * (loads + 5);
  return overhead + std::max({multiplies / 2, loads / 2, kMultiplyLatency, l2_cycles_per_vector * vectors,
                              kCyclesPerInstruction * (multiplies + loads + 3)});
}

double TileShape::TileCycles(int64_t depth) const {
  return StepCycles() * static_cast<double>(depth) + rows * vectors + 20;
}

std::vector<TileShape> TileShapes(graph::Size rows, graph::Size columns, graph::DType dtype, const Target& target) {
  const int lanes = LanesFor(columns, dtype, target);
  // One register holds the broadcast element and, without a fused multiply-add, another the product.
  const int registers = target.vector_registers() - (target.isa == Isa::kPortable ? 2 : 1);
  std::vector<TileShape> shapes;
  for (int v = 1; v <= std::min<int64_t>(kMostVectors, CeilDiv(HintOf(columns), lanes)); ++v) {
    for (int r = 1; r <= std::min<int64_t>(kMostRows, HintOf(rows)) && (r + 1) * v <= registers; ++r) {
      shapes.push_back({r, v, lanes});
    }
  }
  return shapes;
}

TileShape BestTileShape(graph::Size rows, graph::Size columns, graph::DType dtype, const Target& target) {
  return std::ranges::min(TileShapes(rows, columns, dtype, target), {}, [&](const TileShape& shape) {
    return static_cast<double>(CeilDiv(HintOf(rows), shape.rows) * CeilDiv(HintOf(columns), shape.width())) *
           shape.StepCycles();
  });
}

void MultiplyTile(const Tile& tile, Value result, graph::Size result_stride, TileResult mode) {
  Builder& b = result.builder();
  const TileShape shape = tile.shape;
  Values rows;
  for (int r = 0; r < shape.rows; ++r) {
    const Value row = tile.row_limit && r > 0 ? Min(tile.row_limit - 1, r) : b.Index(r);
    rows.push_back(tile.left.data + tile.left.outer.Offset(row));
  }

  auto step = [&](Value k, Values sums) {
    Values right;
    for (int v = 0; v < shape.vectors; ++v) {
      const Value mask = tile.column_limit ? b.FirstLanes(tile.column_limit - v * shape.lanes, shape.lanes) : Value();
      right.push_back(b.Load(tile.right.At(b.Index(int64_t{v} * shape.lanes), k), shape.lanes, mask));
    }
    const Value offset = tile.left.depth.Offset(k);
    auto sum = sums.begin();
    for (Value row : rows) {
      const Value left = b.Load(row + offset);
      for (int v = 0; v < shape.vectors; ++v, ++sum) *sum = b.Fma(left, right[v], *sum);
    }
    return sums;
  };
  Values sums(rows.size() * shape.vectors, b.Constant(result.dtype(), 0, shape.lanes));
  const int64_t steps = StepsPerRound(shape);
  const Value in_rounds = tile.depth_unit % steps == 0 ? tile.depth : tile.depth & -steps;
  sums = ForFetching(in_rounds, steps, tile.lookahead, sums, [&](Value k, Values carried) {
    for (int64_t i = 0; i < steps; ++i) carried = step(k + i, carried);
    return carried;
  });
  sums = b.For(in_rounds, tile.depth, 1, sums, step);

  auto sum = sums.begin();
  for (int r = 0; r < shape.rows; ++r) {
    for (int v = 0; v < shape.vectors; ++v, ++sum) {
      const Value address = result + (r * result_stride + int64_t{v} * shape.lanes);
      b.Store(address, mode == TileResult::kAdd ? *sum + b.Load(address, shape.lanes) : *sum);
    }
  }
}

}  // namespace dynamo::codegen::cpu
