#include "codegen/cpu/templates/dot.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>

#include "codegen/cpu/templates/fold.h"
#include "codegen/cpu/templates/lookahead.h"

namespace dynamo::codegen::cpu {
namespace {

using kernel::Builder;
using kernel::Value;
using kernel::Values;

// Pointers to `count` neighbouring lines of `matrix` from `first` on. Those past `total` repeat the last.
Values Lines(const Matrix& matrix, Value first, int count, graph::Size total, bool may_overrun) {
  Values lines;
  for (int i = 0; i < count; ++i) {
    lines.push_back(matrix.At(may_overrun ? Min(first + i, total - 1) : first + i, first.builder().Index(0)));
  }
  return lines;
}

// The dot product of each row with each column, row by row, still spread over the lanes.
Values PartialDots(const DotPlan& plan, const Values& rows, const Values& columns,
                   const std::optional<Lookahead>& ahead) {
  Builder& b = rows.front().builder();
  const int lanes = plan.depth_lanes;
  auto step = [&](Value k, Values sums, Value mask) {
    Values left(rows.size());
    Values right(columns.size());
    // Only the shorter side has to stay in registers.
    const bool by_rows = rows.size() > columns.size();
    for (size_t i = 0; i < rows.size() * columns.size(); ++i) {
      const size_t r = by_rows ? i / columns.size() : i % rows.size();
      const size_t c = by_rows ? i % columns.size() : i / rows.size();
      if (!left[r]) left[r] = b.Load(rows[r] + k, lanes, mask);
      if (!right[c]) right[c] = b.Cast(b.Load(columns[c] + k, lanes, mask), plan.shape.dtype);
      Value& sum = sums[r * columns.size() + c];
      sum = b.Fma(left[r], right[c], sum);
    }
    return sums;
  };
  const graph::Size tail = Mod(plan.shape.depth, lanes);
  const graph::Size whole = plan.shape.depth - tail;
  const Values zeros(rows.size() * columns.size(), b.Constant(plan.shape.dtype, 0, lanes));
  const Values sums = ForFetching(b.Index(whole), lanes, ahead, zeros,
                                  [&](Value k, const Values& so_far) { return step(k, so_far, {}); });
  return tail == 0 ? sums : step(b.Index(whole), sums, b.FirstLanes(tail, lanes));
}

// Folds `sums`, and stores them as rows of `columns`, `stride` apart. Rows are filled up to a power of two.
void StoreRows(const Values& sums, int columns, Value results, int64_t stride) {
  Builder& b = results.builder();
  const int width = static_cast<int>(std::bit_ceil<unsigned>(columns));
  Values filled;
  for (int first = 0; first < std::ssize(sums); first += columns) {
    for (int c = 0; c < width; ++c) filled.push_back(sums[first + std::min(c, columns - 1)]);
  }
  const Values totals = FoldEach(filled, std::plus());
  const int lanes = totals.front().lanes();
  const int run = std::min(width, lanes);
  for (int first = 0; first < std::ssize(totals) * lanes; first += run) {
    b.Store(results + (first / width * stride + first % width), SliceLanes(totals[first / lanes], first % lanes, run));
  }
}

int PowerOfTwoUpTo(graph::Size wanted, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::min<int64_t>(HintOf(wanted), most))));
}

// Sixteen registers have room for 4 x 3 sums, which keep both multiply-add units busy if the rows come from L1. With
// more rows than this, a packed product has a tile as good and nothing to fold.
bool SuitsBusyTile(const GemmShape& shape, const Target& target) {
  const int64_t rows = HintOf(shape.rows);
  return target.isa == Isa::kAvx2 && rows >= 3 && rows <= 8 && HintOf(shape.columns) >= 24 &&
         rows * HintOf(shape.depth) * graph::ByteSize(shape.dtype) <= target.l1_bytes / 2;
}

std::optional<Lookahead> NextColumns(const DotPlan& plan, const Matrix& right, Value column, Value row_in_group) {
  if (!plan.prefetches) return std::nullopt;
  const int64_t depth = HintOf(plan.shape.depth);
  return Lookahead{right.At(column + plan.tile_columns, column.builder().Index(0)),
                   plan.tile_columns,
                   depth,
                   right.outer.stride,
                   CeilDiv(HintOf(plan.shape.rows), plan.tile_rows),
                   depth,
                   row_in_group / plan.tile_rows};
}

DotPlan PlanWith(const GemmShape& shape, const Machine& machine, int64_t splits) {
  const int sums = machine.target.vector_registers() / 2;
  DotPlan plan{.shape = shape, .jobs = Jobs(1, 0, machine)};
  plan.depth_lanes = LanesFor(shape.depth, shape.dtype, machine.target);
  plan.result_lanes = LanesFor(shape.columns, shape.dtype, machine.target);
  plan.tile_columns = PowerOfTwoUpTo(plan.result_lanes, sums / PowerOfTwoUpTo(shape.rows, sums / 4));
  plan.tile_rows = PowerOfTwoUpTo(shape.rows, std::min(sums / plan.tile_columns, sums / 2));
  const bool is_busy = SuitsBusyTile(shape, machine.target);
  if (is_busy) {
    plan.tile_rows = 4;
    plan.tile_columns = 3;
  }
  plan.prefetches = is_busy;

  const bool splits_rows = HintOf(shape.rows) > HintOf(shape.columns);
  plan.job_rows = splits_rows ? Share(shape.rows, splits, plan.tile_rows) : shape.rows;
  plan.job_columns = splits_rows ? shape.columns : Share(shape.columns, splits, plan.result_lanes);

  const double products = plan.tile_rows * plan.tile_columns;
  // Otherwise both operands may come from L2, and their vectors may straddle cache lines.
  const double load = is_busy ? 0.95 : 1.25;
  const double step = std::max({products / 2, load * (plan.tile_rows + plan.tile_columns), 4.0});
  const double tile = step * static_cast<double>(CeilDiv(HintOf(shape.depth), plan.depth_lanes)) + 2 * products + 8;
  const int64_t tiles =
      CeilDiv(HintOf(plan.job_rows), plan.tile_rows) * CeilDiv(HintOf(plan.job_columns), plan.tile_columns);
  const graph::Size jobs =
      shape.batch * PieceCount(shape.rows, plan.job_rows) * PieceCount(shape.columns, plan.job_columns);
  const int64_t bytes = HintOf((plan.job_rows + plan.job_columns) * shape.depth) * graph::ByteSize(shape.dtype);
  plan.jobs =
      Jobs(jobs, static_cast<double>(tiles) * tile + kCyclesPerDistantByte * static_cast<double>(bytes), machine);
  return plan;
}

}  // namespace

DotPlan PlanDots(const GemmShape& shape, const Machine& machine) {
  const DotPlan whole = PlanWith(shape, machine, 1);
  const DotPlan split = PlanWith(shape, machine, EvenSplits(shape.batch, machine));
  return split.jobs.cycles < whole.jobs.cycles ? split : whole;
}

void EmitDots(Builder& b, const DotPlan& plan, const GemmOperands& operands, Epilogue epilogue) {
  const GemmShape& shape = plan.shape;
  const int lanes = plan.result_lanes;
  // The epilogue follows a few tiles behind, since a wide load has to wait for narrow stores to finish.
  const int64_t group_rows = std::min<int64_t>(RoundUp(plan.job_rows, plan.tile_rows).range().max, 32);
  const int64_t group_columns = std::lcm(lanes, plan.tile_columns);
  // Filled rows of the last tile may reach beyond the group.
  const int64_t stride = group_columns + (group_columns > lanes ? lanes : 0);
  const Value results = b.Stack(shape.dtype, group_rows * stride);
  plan.jobs.ForEach(b, [&](Value job) {
    const Values at = Unflatten(
        job, {shape.batch, PieceCount(shape.rows, plan.job_rows), PieceCount(shape.columns, plan.job_columns)});
    const Value first_row = at[1] * plan.job_rows;
    const Value first_column = at[2] * plan.job_columns;
    const Value job_rows = PieceLength(first_row, shape.rows, plan.job_rows);
    const Value job_columns = PieceLength(first_column, shape.columns, plan.job_columns);
    const Matrix left = operands.left(at[0], b.Index(0), b.Index(shape.rows));
    const Matrix right = operands.right(at[0]);
    b.For(0, job_rows, group_rows, [&](Value group) {
      const Value rows = PieceLength(group, job_rows, group_rows);
      b.For(0, job_columns, group_columns, [&](Value vector) {
        const Value columns = PieceLength(vector, job_columns, group_columns);
        b.For(0, columns, plan.tile_columns, [&](Value c) {
          b.For(0, rows, plan.tile_rows, [&](Value r) {
            const Values sums = PartialDots(
                plan,
                Lines(left, first_row + group + r, plan.tile_rows, shape.rows, !Divides(plan.tile_rows, shape.rows)),
                Lines(right, first_column + vector + c, plan.tile_columns, shape.columns,
                      !PiecesAreWhole(shape.columns, plan.job_columns, plan.tile_columns)),
                NextColumns(plan, right, first_column + vector + c, r));
            StoreRows(sums, plan.tile_columns, results + (r * stride + c), stride);
          });
        });
        const Values origin = {at[0], first_row + group, first_column + vector};
        RunEpilogue({results, stride, rows, columns, lanes, Divides(lanes, shape.columns), origin}, epilogue);
      });
    });
  });
}

}  // namespace dynamo::codegen::cpu
