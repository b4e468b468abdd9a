// Matrix products as dot products, with vectors along the depth. Nothing is packed, which wins when the result has too
// few rows or columns to repay packing: a layer applied to one token, say.
#pragma once

#include <cstdint>

#include "codegen/cpu/templates/gemm.h"
#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {

struct DotPlan {
  GemmShape shape;
  int depth_lanes;
  int tile_rows;  // A power of two.
  int tile_columns;
  int result_lanes;
  graph::Size job_rows;
  graph::Size job_columns;
  bool prefetches;  // The columns of the next tile.
  Jobs jobs;
};

DotPlan PlanDots(const GemmShape& shape, const Machine& machine);

// As EmitGemm, for operands whose depth is contiguous and a result that is not transposed.
void EmitDots(kernel::Builder& b, const DotPlan& plan, const GemmOperands& operands, Epilogue epilogue);

}  // namespace dynamo::codegen::cpu
