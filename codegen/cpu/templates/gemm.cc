#include "codegen/cpu/templates/gemm.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <optional>

#include "codegen/cpu/templates/tile.h"
#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {
namespace {

using graph::Size;
using kernel::Builder;
using kernel::Value;
using kernel::Values;

// Emits one task. Rows and columns are those of the whole product unless a name says otherwise.
class GemmTask {
 public:
  GemmTask(Builder& b, const GemmPlan& plan, const GemmOperands& operands, Epilogue epilogue,
           const EpiloguePrefetch& prefetch)
      : b_(b),
        plan_(plan),
        shape_(plan.shape),
        tile_(plan.tile),
        operands_(operands),
        epilogue_(epilogue),
        prefetch_(prefetch) {}

  void Emit(Value task) {
    const Size column_jobs = PieceCount(shape_.columns, plan_.job_columns);
    const Size row_tasks = PieceCount(plan_.job_rows, plan_.task_rows);
    const Size column_tasks = PieceCount(plan_.job_columns, plan_.task_columns);
    const Values at =
        Unflatten(task, {shape_.batch, PieceCount(shape_.rows, plan_.job_rows), column_jobs, column_tasks, row_tasks});
    batch_ = at[0];
    const Range rows =
        PartOf(Piece(at[1] * plan_.job_rows, shape_.rows, plan_.job_rows), at[4], row_tasks, plan_.task_rows);
    columns_ = PartOf(Piece(at[2] * plan_.job_columns, shape_.columns, plan_.job_columns), at[3], column_tasks,
                      plan_.task_columns);
    // The last job may be too small to need all its tasks.
    b_.If((rows.count > 0) & (columns_.count > 0), [&] { Multiply(rows); });
  }

 private:
  static Range PartOf(const Range& range, Value part, Size parts, Size length) {
    return parts == 1 ? range : PieceOf(range, part * length, length);
  }

  void PackUnlessKept() {
    const auto pack = [&] { PackBlock(columns_, {b_.Index(0), b_.Index(shape_.depth)}); };
    if (!plan_.packs || !shape_.has_memo || plan_.task_rows == plan_.job_rows) return pack();
    const Value block = batch_ * shape_.columns + columns_.first + 1;
    b_.If(NotEqual(b_.Load(operands_.memo), block), pack);
    b_.Store(operands_.memo, block);
  }

  void Multiply(const Range& rows) {
    right_ = operands_.right(batch_);
    if (plan_.packs)
      panels_ = AllocatePanels(b_, shape_.dtype, tile_.lanes, tile_.width(), plan_.block_columns, plan_.block_depth);
    if (shape_.right_is_packed) panels_ = {right_.data, tile_.lanes, tile_.width(), RoundUp(shape_.depth, tile_.lanes)};
    // Sums that span several blocks are kept for the whole chunk. A spare vector keeps rows in different cache sets.
    sums_stride_ = plan_.block_columns + (plan_.block_columns > tile_.width() ? tile_.lanes : 0);
    sums_ =
        b_.Scratch(shape_.dtype, RoundUp(plan_.accumulates() ? plan_.chunk_rows : 1, plan_.strip_rows) * sums_stride_);

    if (plan_.single_block()) PackUnlessKept();
    ForPieces(rows, plan_.task_rows, plan_.chunk_rows, [&](const Range& chunk) {
      const Matrix left = operands_.left(batch_, chunk.first, chunk.count);
      ForPieces(columns_, plan_.task_columns, plan_.block_columns, [&](const Range& columns) {
        if (plan_.accumulates()) ClearSums(chunk.count);
        ForPieces({b_.Index(0), b_.Index(shape_.depth)}, shape_.depth, plan_.block_depth, [&](const Range& depth) {
          if (!plan_.single_block()) PackBlock(columns, depth);
          MultiplyBlock(left, chunk, columns, depth);
        });
      });
    });
  }

  bool whole_tiles() const { return PiecesAreWhole(shape_.rows, plan_.job_rows, tile_.rows); }
  bool whole_panels() const { return PiecesAreWhole(shape_.columns, plan_.job_columns, tile_.width()); }

  void ClearSums(Value rows) {
    const Value zero = b_.Constant(shape_.dtype, 0, tile_.lanes);
    b_.For(0, (rows + (tile_.rows - 1)) / tile_.rows * (tile_.rows * sums_stride_), tile_.lanes,
           [&](Value i) { b_.Store(sums_ + i, zero); });
  }

  void PackBlock(const Range& columns, const Range& depth) {
    if (!plan_.packs) return;
    Pack(right_.From(columns.first, depth.first),
         {columns.count, depth.count, whole_panels(), Divides(tile_.lanes, shape_.depth)}, *panels_);
  }

  // A compact copy of one tile's rows, which lie side by side. Those beyond `count` are zero.
  Matrix PackRows(const Matrix& rows, Value count, Value depth) {
    const int lanes = static_cast<int>(std::bit_ceil<unsigned>(tile_.rows));
    const Matrix copy{b_.Scratch(shape_.dtype, plan_.block_depth * lanes), {1}, {lanes}};
    const Value mask = b_.FirstLanes(count, lanes);
    b_.For(0, depth, 1,
           [&](Value k) { b_.Store(copy.At(b_.Index(0), k), b_.Load(rows.At(b_.Index(0), k), lanes, mask)); });
    return copy;
  }

  // The epilogue would otherwise wait for each line, with no arithmetic to do meanwhile.
  void PrefetchResults(const Range& rows, Value column) {
    const int64_t line = kCacheLineBytes / graph::ByteSize(shape_.dtype);
    if (shape_.transposed_result) {
      // Several tiles share a line, so the first of them fetches the next one.
      b_.If(rows.first % line < tile_.rows, [&] {
        b_.For(column, column + tile_.width(), 1, [&](Value c) { prefetch_({batch_, c, rows.first + line}); });
      });
      return;
    }
    b_.For(rows.first, rows.first + rows.count, 1, [&](Value row) {
      for (int64_t i = 0; i < tile_.width(); i += line) prefetch_({batch_, row, column + i});
    });
  }

  // The right operand where it lies. `column` starts a panel.
  Matrix RightFrom(Value column, Value depth) const {
    return shape_.right_is_packed ? panels_->Panel(column).From(b_.Index(0), depth) : right_.From(column, depth);
  }

  void MultiplyBlock(const Matrix& left, const Range& chunk, const Range& columns, const Range& depth) {
    const Value is_last = depth.first + plan_.block_depth >= shape_.depth;
    const Range rows_in_chunk{b_.Index(0), chunk.count};
    ForPieces(rows_in_chunk, plan_.chunk_rows, plan_.strip_rows, [&](const Range& strip) {
      const Value strip_sums = plan_.accumulates() ? sums_ + strip.first * sums_stride_ : sums_;
      ForPieces(strip, plan_.strip_rows, tile_.rows, [&](const Range& rows) {
        const Matrix where_they_lie = left.From(rows.first, depth.first);
        const Matrix left_rows = plan_.packs_left ? PackRows(where_they_lie, rows.count, depth.count) : where_they_lie;
        ForPieces({b_.Index(0), columns.count}, plan_.block_columns, tile_.width(), [&](const Range& panel) {
          if (plan_.prefetches_results && prefetch_) {
            b_.If(is_last,
                  [&] { PrefetchResults({chunk.first + rows.first, rows.count}, columns.first + panel.first); });
          }
          Tile tile{.shape = tile_, .left = left_rows, .depth = depth.count};
          tile.depth_unit = std::gcd(plan_.block_depth, shape_.depth.AsConstant().value_or(1));
          tile.right = plan_.packs ? panels_->Panel(panel.first) : RightFrom(columns.first + panel.first, depth.first);
          if (!plan_.packs_left && !whole_tiles()) tile.row_limit = rows.count;
          if (!panels_ && !whole_panels()) tile.column_limit = panel.count;
          tile.lookahead = plan_.streamed == GemmPlan::Streamed::kLeft
                               ? NextLeftRows(where_they_lie, panel.first)
                               : NextRightBlock(columns, depth, rows.first, panel.first);
          MultiplyPanel(tile, panel.count, strip_sums + ((rows.first - strip.first) * sums_stride_ + panel.first));
        });
      });
      b_.If(is_last, [&] { Finish(strip_sums, {chunk.first + strip.first, strip.count}, columns); });
    });
  }

  // A width that suits one number of columns wastes much of the last panel for others, so that may take half a tile.
  void MultiplyPanel(const Tile& tile, Value columns, Value sums) {
    const auto multiply = [&](int vectors) {
      Tile part = tile;
      part.shape.vectors = vectors;
      MultiplyTile(part, sums, sums_stride_, plan_.accumulates() ? TileResult::kAdd : TileResult::kStore);
      return Values();
    };
    const int half = tile_.vectors / 2;
    if (shape_.columns.is_constant() || half == 0 || whole_panels()) {
      multiply(tile_.vectors);
    } else {
      b_.If(columns > half * tile_.lanes, [&] { return multiply(tile_.vectors); }, [&] { return multiply(half); });
    }
  }

  int64_t panels_per_block() const { return plan_.block_columns / tile_.width(); }

  std::optional<Lookahead> NextLeftRows(const Matrix& rows, Value column_in_block) {
    if (rows.outer.table || !rows.depth.contiguous()) return std::nullopt;
    const Value next = rows.At(b_.Index(tile_.rows), b_.Index(0));
    return Lookahead{next,
                     tile_.rows,
                     plan_.block_depth,
                     rows.outer.stride,
                     panels_per_block(),
                     plan_.block_depth,
                     column_in_block / tile_.width()};
  }

  std::optional<Lookahead> NextRightBlock(const Range& columns, const Range& depth, Value row_in_chunk,
                                          Value column_in_block) {
    if (plan_.streamed != GemmPlan::Streamed::kRight || right_.depth.table) return std::nullopt;
    if (!plan_.accumulates() && ProvablyLessEqual(shape_.columns, plan_.block_columns)) return std::nullopt;
    const Value deeper = depth.first + plan_.block_depth < shape_.depth;
    const Value next = RightFrom(b_.Select(deeper, columns.first, columns.first + plan_.block_columns),
                                 b_.Select(deeper, depth.first + plan_.block_depth, b_.Index(0)))
                           .data;
    const int64_t tiles = CeilDiv(std::min(plan_.chunk_rows, HintOf(plan_.job_rows)), tile_.rows) * panels_per_block();
    const Value which = row_in_chunk / tile_.rows * panels_per_block() + column_in_block / tile_.width();
    if (shape_.right_is_packed) {
      return Lookahead{next,
                       panels_per_block(),
                       plan_.block_depth * tile_.width(),
                       panels_->depth * tile_.width(),
                       tiles,
                       plan_.block_depth,
                       which};
    }
    if (right_.outer.contiguous()) {
      return Lookahead{next, plan_.block_depth, plan_.block_columns, right_.depth.stride, tiles, plan_.block_depth,
                       which};
    }
    if (!right_.depth.contiguous()) return std::nullopt;
    return Lookahead{next, plan_.block_columns, plan_.block_depth, right_.outer.stride, tiles, plan_.block_depth,
                     which};
  }

  // Runs the epilogue on one strip of one block.
  void Finish(Value sums, const Range& rows, const Range& columns) {
    const int lanes = tile_.lanes;
    if (!shape_.transposed_result) {
      const bool whole = Divides(lanes, shape_.columns);
      RunEpilogue({sums, sums_stride_, rows.count, columns.count, lanes, whole, {batch_, rows.first, columns.first}},
                  epilogue_);
      return;
    }
    // The buffer of sums has room for whole strips and panels, whatever part of it holds results.
    const Panels turned = AllocatePanels(b_, shape_.dtype, lanes, plan_.strip_rows, plan_.strip_rows, lanes);
    ForPieces({b_.Index(0), columns.count}, plan_.block_columns, lanes, [&](const Range& part) {
      Pack({sums + part.first, {sums_stride_}, {1}}, {b_.Index(plan_.strip_rows), b_.Index(lanes), true, true}, turned);
      const Values origin = {batch_, columns.first + part.first, rows.first};
      RunEpilogue({turned.data, turned.width, part.count, rows.count, lanes, Divides(lanes, shape_.rows), origin},
                  epilogue_);
    });
  }

  Builder& b_;
  const GemmPlan& plan_;
  const GemmShape& shape_;
  const TileShape& tile_;
  const GemmOperands& operands_;
  Epilogue epilogue_;
  const EpiloguePrefetch& prefetch_;

  Value batch_;
  Range columns_;
  Matrix right_;
  std::optional<Panels> panels_;
  Value sums_;
  int64_t sums_stride_ = 0;
};

}  // namespace

void EmitGemm(Builder& b, const GemmPlan& plan, const GemmOperands& operands, Epilogue epilogue,
              const EpiloguePrefetch& prefetch) {
  plan.jobs.ForEach(b, [&](Value task) { GemmTask(b, plan, operands, epilogue, prefetch).Emit(task); });
}

void RunEpilogue(const ResultBlock& block, Epilogue epilogue) {
  Builder& b = block.results.builder();
  b.For(0, block.rows, 1, [&](Value row) {
    b.For(0, block.columns, block.lanes, [&](Value column) {
      ResultVector result{block.origin, b.Load(block.results + (row * block.stride + column), block.lanes)};
      result.coordinates.end()[-2] = result.coordinates.end()[-2] + row;
      result.coordinates.back() = result.coordinates.back() + column;
      if (!block.whole_vectors) result.mask = b.FirstLanes(block.columns - column, block.lanes);
      epilogue(result);
    });
  });
}

}  // namespace dynamo::codegen::cpu
