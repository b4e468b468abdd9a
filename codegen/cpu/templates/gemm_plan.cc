#include "codegen/cpu/templates/gemm_plan.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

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
// The steps of a transposed left operand fall in few cache sets. A compact copy pays if this many panels read it.
constexpr int64_t kFewestPanelsToPackLeft = 3;
// In a shallower tile, finding the addresses of its results would be much of the work.
constexpr int64_t kShallowestToPrefetch = 64;
// More rows than any product has.
constexpr int64_t kUnlimitedRows = int64_t{1} << 40;

// As EvenPiece. For a symbolic count, it leaves room for somewhat more than the hint.
int64_t BlockFor(graph::Size count, int64_t most, int64_t unit) {
  if (count.is_constant()) return EvenPiece(count.constant(), most, unit);
  return RoundUp(std::min(HintOf(count) + HintOf(count) / 4, std::max(most, unit)), unit);
}

class Planner {
 public:
  Planner(const GemmShape& shape, const Machine& machine)
      : shape_(shape), machine_(machine), element_bytes_(graph::ByteSize(shape.dtype)), depth_(HintOf(shape.depth)) {}

  GemmPlan Plan(TileShape tile, int64_t row_splits, int64_t column_splits) const {
    GemmPlan plan{.shape = shape_, .tile = tile, .jobs = Jobs(1, 0, machine_)};
    plan.strip_rows = shape_.transposed_result ? std::lcm(tile.rows, tile.lanes) : tile.rows;
    plan.job_rows = Share(shape_.rows, row_splits, shape_.transposed_result ? tile.lanes : tile.rows);
    plan.job_columns = Share(shape_.columns, column_splits, shape_.right_is_packed ? tile.width() : tile.lanes);
    plan.task_rows = plan.job_rows;
    plan.task_columns = plan.job_columns;
    const bool compact = depth_ * HintOf(shape_.right_depth_stride) * element_bytes_ <= machine_.target.l1_bytes;
    plan.packs = shape_.right_is_narrow || shape_.right_column_stride != 1 || shape_.right_depth_stride == 0 ||
                 (HintOf(plan.job_rows) > 2 * tile.rows && !compact);
    if (shape_.right_is_packed) plan.packs = false;
    ChooseBlocks(plan);
    plan.packs_left =
        shape_.left_is_transposed && tile.rows > 1 && plan.block_columns >= kFewestPanelsToPackLeft * tile.width();
    plan.prefetches_results =
        depth_ >= kShallowestToPrefetch &&
        HintOf(shape_.batch * shape_.rows * shape_.columns) * element_bytes_ >= 2 * kStreamedBytes;
    const graph::Size count =
        shape_.batch * PieceCount(shape_.rows, plan.job_rows) * PieceCount(shape_.columns, plan.job_columns);
    plan.jobs = Jobs(count, JobCycles(plan), machine_);
    return plan;
  }

 private:
  // The longer operand passes by once while the shorter one stays in L2.
  void ChooseBlocks(GemmPlan& plan) const {
    const int64_t rows = HintOf(plan.job_rows);
    const int64_t columns = HintOf(plan.job_columns);
    const int64_t width = plan.tile.width();
    const int64_t l2_elements = machine_.target.l2_bytes / element_bytes_;
    // Wide blocks also repay the packing of a transposed left operand best.
    const bool streams_left = rows > columns || shape_.left_is_transposed;
    // A block that streams takes less of L2, because the one being prefetched needs room too.
    const int64_t budget = l2_elements * (streams_left ? 2 : 1) / 5;
    if (streams_left) {
      plan.block_columns = BlockFor(plan.job_columns, budget / std::min(depth_, kShallowestBlock), width);
    } else {
      const int64_t wanted =
          shape_.right_column_stride == 1 && !shape_.right_is_packed ? kStreamedRowLength : kSmallestBlock / depth_;
      plan.block_columns = BlockFor(plan.job_columns, wanted, width);
    }
    plan.block_depth =
        std::min(shape_.depth.range().max, BlockFor(shape_.depth, budget / plan.block_columns, plan.tile.lanes));

    int64_t most_rows = plan.job_rows.AsConstant().value_or(kUnlimitedRows);
    if (!ProvablyLessEqual(shape_.depth, plan.block_depth)) most_rows = l2_elements / 3 / plan.block_columns;
    if (shape_.prepared_bytes_per_row > 0) {
      most_rows = std::min(most_rows, machine_.target.l2_bytes / 3 / shape_.prepared_bytes_per_row);
    }
    // Each chunk may have to pack again, which fewer rows than this would not repay.
    constexpr int64_t kFewestChunkRows = 192;
    most_rows = std::max({most_rows, kFewestChunkRows, shape_.fewest_chunk_rows});
    plan.chunk_rows = plan.job_rows.is_constant() ? std::min(rows, EvenPiece(rows, most_rows, plan.strip_rows))
                                                  : RoundUp(most_rows, plan.strip_rows);

    const int64_t streamed_bytes = std::max(rows, columns) * depth_ * element_bytes_;
    plan.streamed = streams_left && !shape_.left_is_transposed ? GemmPlan::Streamed::kLeft : GemmPlan::Streamed::kRight;
    if (streamed_bytes < kStreamedBytes) plan.streamed = GemmPlan::Streamed::kNeither;
  }

  double JobCycles(const GemmPlan& plan) const {
    const int64_t rows = HintOf(plan.job_rows);
    const int64_t columns = HintOf(plan.job_columns);
    auto real = [](int64_t count) { return static_cast<double>(count); };
    const TileShape& tile = plan.tile;
    const int64_t panels = CeilDiv(columns, tile.width());
    const int64_t depth_blocks = CeilDiv(depth_, plan.block_depth);
    const int64_t column_blocks = CeilDiv(columns, plan.block_columns);
    const int64_t tiles = CeilDiv(rows, tile.rows) * panels * depth_blocks;
    double cycles = real(tiles) * tile.TileCycles(CeilDiv(depth_, depth_blocks));

    const int64_t passes = depth_blocks * column_blocks == 1 ? 1 : CeilDiv(rows, plan.chunk_rows);
    if (plan.packs) {
      cycles += real(passes * panels * tile.vectors * depth_) *
                PackCycles(shape_.right_column_stride, shape_.right_depth_stride, tile.lanes);
    }
    const double result_vectors = real(rows * columns) / tile.lanes;
    cycles += result_vectors * (shape_.transposed_result ? 2 + 2 * PackCycles(0, 1, tile.lanes) : 2);

    const int64_t row_bytes =
        shape_.prepared_bytes_per_row > 0 ? shape_.prepared_bytes_per_row : depth_ * element_bytes_;
    const bool left_stays = std::min(rows, plan.chunk_rows) * row_bytes <= machine_.target.l2_bytes / 2;
    const int64_t left_bytes = rows * row_bytes * (left_stays ? 1 : column_blocks);
    const int64_t right_bytes = passes * columns * depth_ * element_bytes_;
    return cycles + kCyclesPerDistantByte * real(left_bytes + right_bytes);
  }

  const GemmShape& shape_;
  const Machine& machine_;
  int64_t element_bytes_;
  int64_t depth_;
};

// Threads even out their progress by taking each other's tasks, so jobs are cut as far as that repeats no packing.
GemmPlan WithTasks(GemmPlan plan, const Machine& machine) {
  constexpr double kTasksPerThread = 16;
  constexpr double kFewestTaskCycles = 10000;
  const GemmShape& shape = plan.shape;
  if (!plan.jobs.threaded || !plan.job_rows.is_constant() || !plan.job_columns.is_constant()) return plan;
  const bool is_prepared = shape.prepared_bytes_per_row > 0;
  if (!is_prepared) plan.task_columns = std::min(plan.job_columns.constant(), plan.block_columns);
  plan.jobs.count *= PieceCount(plan.job_columns, plan.task_columns);

  // Its tasks would each pack the one block that the job packs once.
  if (plan.single_block() && plan.packs && !shape.has_memo) return plan;

  const int64_t rows = plan.job_rows.constant();
  if (is_prepared || !plan.single_block() || plan.streamed == GemmPlan::Streamed::kRight) {
    plan.task_rows = plan.chunk_rows;
  } else {
    const auto wanted = static_cast<int64_t>(std::min(kTasksPerThread, plan.jobs.cycles / kFewestTaskCycles));
    const int64_t parts = std::max<int64_t>(wanted / CeilDiv(HintOf(plan.jobs.count), machine.threads), 1);
    plan.task_rows = std::min(rows, EvenPiece(rows, CeilDiv(rows, parts), plan.strip_rows));
  }
  plan.jobs.count *= PieceCount(plan.job_rows, plan.task_rows);
  return plan;
}

}  // namespace

GemmPlan PlanGemm(const GemmShape& shape, const Machine& machine) { return PlanAnyGemm({shape}, machine); }

GemmPlan PlanAnyGemm(absl::Span<const GemmShape> shapes, const Machine& machine) {
  std::vector<GemmPlan> plans;
  for (const GemmShape& shape : shapes) {
    const Planner planner(shape, machine);
    const int64_t splits = EvenSplits(shape.batch, machine);
    plans.push_back(planner.Plan(BestTileShape(shape.rows, shape.columns, shape.dtype, machine.target), 1, 1));
    for (const TileShape& tile : TileShapes(shape.rows, shape.columns, shape.dtype, machine.target)) {
      plans.push_back(planner.Plan(tile, 1, 1));
      for (int64_t row_splits = 1; splits > 1 && row_splits <= splits; ++row_splits) {
        if (splits % row_splits == 0) plans.push_back(planner.Plan(tile, row_splits, splits / row_splits));
      }
    }
  }
  const auto best = [&] {
    return std::ranges::min_element(plans, {}, [](const GemmPlan& plan) { return plan.jobs.cycles; });
  };
  for (int passed = 0; passed < machine.choice && plans.size() > 1; ++passed) plans.erase(best());
  return WithTasks(*best(), machine);
}

}  // namespace dynamo::codegen::cpu
