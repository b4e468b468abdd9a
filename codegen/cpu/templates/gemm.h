// The blocked matrix product that matmuls and dense convolutions share.
#pragma once

#include "absl/functional/function_ref.h"
#include "codegen/cpu/templates/gemm_plan.h"
#include "codegen/cpu/templates/panel.h"
#include "codegen/cpu/templates/template.h"

namespace dynamo::codegen::cpu {

struct GemmOperands {
  // The `count` rows from `first` on of one product's left operand. Runs once per chunk, so it may prepare them.
  absl::FunctionRef<Matrix(kernel::Value batch, kernel::Value first, kernel::Value count)> left;
  // One product's whole right operand.
  absl::FunctionRef<Matrix(kernel::Value batch)> right;
  Memo memo;  // Says which block of it is packed.
};

// The epilogue's coordinates are (batch, row, column), or (batch, column, row) for a transposed result.
void EmitGemm(kernel::Builder& b, const GemmPlan& plan, const GemmOperands& operands, Epilogue epilogue,
              const EpiloguePrefetch& prefetch);

// `prefetch`, for coordinates that `locate` translates.
inline EpiloguePrefetch Through(const auto& locate, const EpiloguePrefetch& prefetch) {
  if (!prefetch) return nullptr;
  return [=](const kernel::Values& coordinates) { prefetch(locate(coordinates)); };
}

// Hands the `rows` x `columns` results at `results`, whose rows are `stride` apart, to `epilogue`. The coordinates of
// the first are `origin`, which ends with its row and column. `whole_vectors` promises that `lanes` divides `columns`.
struct ResultBlock {
  kernel::Value results;
  int64_t stride;
  kernel::Value rows;
  kernel::Value columns;
  int lanes;
  bool whole_vectors;
  kernel::Values origin;
};
void RunEpilogue(const ResultBlock& block, Epilogue epilogue);

}  // namespace dynamo::codegen::cpu
