#include "codegen/cpu/templates/gemm_plan.h"

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "codegen/cpu/templates/panel.h"

namespace dynamo::codegen::cpu {
namespace {

// Below this, an operand is read once too soon for prefetching to gain anything.
constexpr int64_t kStreamedBytes = 64 << 10;
// Shallower blocks spend too long on loading and storing partial sums.
constexpr int64_t kShallowestBlock = 256;
// A streamed block is narrow, so that it can be deep, but has this many elements to repay the loops around it.
constexpr int64_t kSmallestBlock = 4096;
// The exception is an operand whose columns are contiguous: memory delivers long runs much faster than short ones.
constexpr int64_t kStreamedRowLength = 256;

class Planner {
 public:
  Planner(const GemmShape& shape, const Machine& machine)
      : shape_(shape), machine_(machine), element_bytes_(graph::ByteSize(shape.dtype)) {}

  GemmPlan Plan(TileShape tile, int64_t row_splits, int64_t column_splits) const {
    GemmPlan plan{.shape = shape_, .tile = tile, .jobs = Jobs(1, 0, machine_)};
    plan.strip_rows = shape_.transposed_result ? std::lcm(tile.rows, tile.lanes) : tile.rows;
    plan.job_rows = RoundUp(CeilDiv(shape_.rows, row_splits), shape_.transposed_result ? tile.lanes : tile.rows);
    plan.job_columns = RoundUp(CeilDiv(shape_.columns, column_splits), tile.lanes);
    plan.job_rows = std::min(plan.job_rows, shape_.rows);
    plan.job_columns = std::min(plan.job_columns, shape_.columns);
    const bool compact = shape_.depth * shape_.right_depth_stride * element_bytes_ <= machine_.target.l1_bytes;
    plan.packs = shape_.right_column_stride != 1 || shape_.right_depth_stride == 0 ||
                 (plan.job_rows > 2 * tile.rows && !compact);
    ChooseBlocks(plan);
    const int64_t count =
        shape_.batch * CeilDiv(shape_.rows, plan.job_rows) * CeilDiv(shape_.columns, plan.job_columns);
    plan.jobs = Jobs(count, JobCycles(plan), machine_);
    return plan;
  }

 private:
  // The longer operand passes by once while the shorter one stays in L2.
  void ChooseBlocks(GemmPlan& plan) const {
    const int64_t width = plan.tile.width();
    const int64_t l2_elements = machine_.target.l2_bytes / element_bytes_;
    const bool streams_left = plan.job_rows > plan.job_columns;
    // A block that streams takes less of L2, because the one being prefetched needs room too.
    const int64_t budget = l2_elements * (streams_left ? 2 : 1) / 5;
    if (streams_left) {
      plan.block_columns = EvenPiece(plan.job_columns, budget / std::min(shape_.depth, kShallowestBlock), width);
    } else {
      const int64_t wanted = shape_.right_column_stride == 1 ? kStreamedRowLength : kSmallestBlock / shape_.depth;
      plan.block_columns = EvenPiece(plan.job_columns, wanted, width);
    }
    plan.block_depth = std::min(shape_.depth, EvenPiece(shape_.depth, budget / plan.block_columns, plan.tile.lanes));

    int64_t most_rows = plan.job_rows;
    if (plan.block_depth < shape_.depth) most_rows = l2_elements / 3 / plan.block_columns;
    if (shape_.prepared_bytes_per_row > 0) {
      most_rows = std::min(most_rows, machine_.target.l2_bytes / 3 / shape_.prepared_bytes_per_row);
    }
    // Each chunk may have to pack again, which fewer rows than this would not repay.
    constexpr int64_t kFewestChunkRows = 192;
    most_rows = std::max({most_rows, kFewestChunkRows, shape_.fewest_chunk_rows});
    plan.chunk_rows = std::min(plan.job_rows, EvenPiece(plan.job_rows, most_rows, plan.strip_rows));

    const int64_t streamed_bytes = std::max(plan.job_rows, plan.job_columns) * shape_.depth * element_bytes_;
    plan.streamed = streams_left ? GemmPlan::Streamed::kLeft : GemmPlan::Streamed::kRight;
    if (streamed_bytes < kStreamedBytes) plan.streamed = GemmPlan::Streamed::kNeither;
  }

  double JobCycles(const GemmPlan& plan) const {
    auto real = [](int64_t count) { return static_cast<double>(count); };
    const TileShape& tile = plan.tile;
    const int64_t panels = CeilDiv(plan.job_columns, tile.width());
    const int64_t depth_blocks = CeilDiv(shape_.depth, plan.block_depth);
    const int64_t column_blocks = CeilDiv(plan.job_columns, plan.block_columns);
    const int64_t tiles = CeilDiv(plan.job_rows, tile.rows) * panels * depth_blocks;
    double cycles = real(tiles) * tile.TileCycles(CeilDiv(shape_.depth, depth_blocks));

    const int64_t passes = depth_blocks * column_blocks == 1 ? 1 : CeilDiv(plan.job_rows, plan.chunk_rows);
    if (plan.packs) {
      cycles += real(passes * panels * tile.vectors * shape_.depth) *
                PackCycles(shape_.right_column_stride, shape_.right_depth_stride, tile.lanes);
    }
    const double result_vectors = real(plan.job_rows * plan.job_columns) / tile.lanes;
    cycles += result_vectors * (shape_.transposed_result ? 2 + 2 * PackCycles(0, 1, tile.lanes) : 2);

    const int64_t row_bytes =
        shape_.prepared_bytes_per_row > 0 ? shape_.prepared_bytes_per_row : shape_.depth * element_bytes_;
    const bool left_stays = plan.chunk_rows * row_bytes <= machine_.target.l2_bytes / 2;
    const int64_t left_bytes = plan.job_rows * row_bytes * (left_stays ? 1 : column_blocks);
    const int64_t right_bytes = passes * plan.job_columns * shape_.depth * element_bytes_;
    return cycles + kCyclesPerDistantByte * real(left_bytes + right_bytes);
  }

  const GemmShape& shape_;
  const Machine& machine_;
  int64_t element_bytes_;
};

}  // namespace

GemmPlan PlanGemm(const GemmShape& shape, const Machine& machine) {
  const Planner planner(shape, machine);
  const int64_t splits = EvenSplits(shape.batch, machine);
  GemmPlan best = planner.Plan(BestTileShape(shape.rows, shape.columns, shape.dtype, machine.target), 1, 1);
  auto consider = [&](const GemmPlan& plan) {
    if (plan.jobs.cycles < best.jobs.cycles) best = plan;
  };
  for (const TileShape& tile : TileShapes(shape.rows, shape.columns, shape.dtype, machine.target)) {
    consider(planner.Plan(tile, 1, 1));
    for (int64_t row_splits = 1; row_splits <= splits; ++row_splits) {
      if (splits % row_splits == 0) consider(planner.Plan(tile, row_splits, splits / row_splits));
    }
  }
  return best;
}

}  // namespace dynamo::codegen::cpu
