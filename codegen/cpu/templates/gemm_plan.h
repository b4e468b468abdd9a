// Chooses how to block a matrix product for registers, caches and threads.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "codegen/cpu/templates/template.h"
#include "codegen/cpu/templates/tile.h"
#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {

// `batch` products of a left operand, [rows, depth], with a right one, [depth, columns]. The left is read where it
// lies, one element at a time. The right is read as vectors along its columns, so it is usually packed first.
struct GemmShape {
  graph::DType dtype;
  graph::Size batch;
  graph::Size rows;
  graph::Size columns;
  graph::Size depth;
  graph::Size right_column_stride;
  graph::Size right_depth_stride;  // 0 if it has a table.
  // Whether results are wanted as vectors along the rows.
  bool transposed_result = false;
  // Where the caller prepares the left operand a chunk of rows at a time: the memory that takes for each row, and the
  // fewest rows that are worth preparing.
  int64_t prepared_bytes_per_row = 0;
  int64_t fewest_chunk_rows = 1;
  // The whole right operand already lies in the panels of the plan. See packing.h.
  bool right_is_packed = false;
  bool right_is_narrow = false;     // It is f16 or bf16, and packing widens it.
  bool left_is_transposed = false;  // Its rows lie side by side, and its steps along the depth far apart.
  bool has_memo = false;            // See GemmOperands.
};

// From the outside in: a job is a rectangle of one product, meant for one thread; a task is a part of a job, and goes
// through its rows a chunk at a time; for each chunk it packs the right operand a block at a time; and each block meets
// the chunk's rows a strip at a time.
struct GemmPlan {
  GemmShape shape;
  TileShape tile;
  graph::Size job_rows;
  graph::Size job_columns;
  graph::Size task_rows;
  graph::Size task_columns;
  int64_t chunk_rows;
  int64_t block_columns;
  int64_t block_depth;
  int64_t strip_rows;  // Whole tiles, and for a transposed result whole vectors.
  bool packs;
  bool packs_left;  // One tile's rows at a time, for all panels of a block.
  bool prefetches_results;
  // The operand whose next part is prefetched, if one is large enough to come from afar.
  enum class Streamed : uint8_t { kNeither, kLeft, kRight } streamed;
  Jobs jobs;  // Counts tasks.

  // Whether sums span several blocks, and whether one block serves a whole task.
  bool accumulates() const { return !ProvablyLessEqual(shape.depth, block_depth); }
  bool single_block() const { return !accumulates() && ProvablyLessEqual(task_columns, block_columns); }
};

// The plan with the lowest estimated time, or the machine's choice of the next ones.
GemmPlan PlanGemm(const GemmShape& shape, const Machine& machine);
// The same, among the plans for several ways to state one product.
GemmPlan PlanAnyGemm(absl::Span<const GemmShape> shapes, const Machine& machine);

}  // namespace dynamo::codegen::cpu
