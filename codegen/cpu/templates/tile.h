// The innermost loop of a matrix product: a tile of results that stays in registers.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "codegen/cpu/target.h"
#include "codegen/cpu/templates/lookahead.h"
#include "codegen/cpu/templates/panel.h"

namespace dynamo::codegen::cpu {

// Each step along the depth loads `vectors` vectors from the right operand, broadcasts `rows` elements of the left one,
// and multiplies all pairs.
struct TileShape {
  int rows = 1;
  int vectors = 1;
  int lanes = 1;

  int64_t width() const { return int64_t{vectors} * lanes; }
  // Estimates for a core with two multiply-add units and two load units.
  double StepCycles() const;
  double TileCycles(int64_t depth) const;
};

// The shapes that fit `target`'s registers and are no larger than a result of `rows` x `columns` needs.
std::vector<TileShape> TileShapes(graph::Size rows, graph::Size columns, graph::DType dtype, const Target& target);

// The shape that computes such a result soonest.
TileShape BestTileShape(graph::Size rows, graph::Size columns, graph::DType dtype, const Target& target);

struct Tile {
  TileShape shape;
  Matrix left;
  Matrix right;  // Its outer axis is contiguous.
  kernel::Value depth;
  int64_t depth_unit = 1;  // Something that is known to divide the depth.
  // How many rows and columns exist from here on, where that can be fewer than the shape's. The rest get some value.
  kernel::Value row_limit;
  kernel::Value column_limit;
  std::optional<Lookahead> lookahead;
};

// Computes the tile, and stores it, or adds it to what is there, at `result` with rows `result_stride` apart.
enum class TileResult : uint8_t { kStore, kAdd };
void MultiplyTile(const Tile& tile, kernel::Value result, graph::Size result_stride, TileResult mode);

}  // namespace dynamo::codegen::cpu
