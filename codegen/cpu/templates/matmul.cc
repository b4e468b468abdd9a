#include "codegen/cpu/templates/matmul.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <ranges>

#include "absl/container/inlined_vector.h"
#include "codegen/cpu/templates/dot.h"
#include "codegen/cpu/templates/gemm.h"
#include "codegen/cpu/templates/gemm_plan.h"
#include "codegen/cpu/templates/packing.h"
#include "codegen/cpu/templates/scaled_rows.h"
#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {
namespace {

using graph::Size;
using graph::Sizes;
using kernel::Builder;
using kernel::Value;
using kernel::Values;

// One operand, as a matrix for each index of the batch.
struct Side {
  const StridedTensor& tensor;
  Sizes outer_sizes;  // The operand's own outer size, after any batch sizes that were merged into it.
  Size outer_stride;
  Size depth_stride;

  Size count() const { return graph::Product(outer_sizes); }
};

// Many products that share their right operand are one product with more rows, if the rows are evenly spaced. Returns
// the batch sizes that remain.
Sizes MergeBatchIntoRows(Side& a, const Side& b) {
  Sizes batch(a.tensor.sizes.begin(), a.tensor.sizes.end() - 2);
  for (; !batch.empty(); batch.pop_back()) {
    const size_t d = batch.size() - 1;
    if (batch[d] != 1) {
      if (b.tensor.strides[d] != 0) break;
      if (a.count() == 1) a.outer_stride = a.tensor.strides[d];
      if (a.tensor.strides[d] != a.count() * a.outer_stride) break;
    }
    a.outer_sizes.insert(a.outer_sizes.begin(), batch[d]);
  }
  return batch;
}

}  // namespace

void EmitMatmul(Builder& builder, const MatmulProblem& problem, const Machine& machine, Epilogue epilogue) {
  const Size depth = problem.a.sizes.back();
  // The stride of an axis with one element is ours to choose.
  auto stride = [](const StridedTensor& tensor, int from_end) {
    return tensor.sizes.end()[from_end] == 1 ? 1 : tensor.strides.end()[from_end];
  };
  Side a{problem.a, {problem.a.sizes.end()[-2]}, stride(problem.a, -2), stride(problem.a, -1)};
  const Side b{problem.b, {problem.b.sizes.back()}, stride(problem.b, -1), stride(problem.b, -2)};
  const Sizes batch = MergeBatchIntoRows(a, b);

  auto shape_of = [&](const Side& left, const Side& right, bool transposed) {
    GemmShape shape{problem.a.data.dtype(), graph::Product(batch), left.count(), right.count(), depth,
                    right.outer_stride,     right.depth_stride,    transposed};
    shape.has_memo = static_cast<bool>(problem.memo);
    return shape;
  };
  absl::InlinedVector<GemmShape, 2> shapes = {shape_of(a, b, false)};
  shapes[0].right_is_narrow = IsStorageOnly(problem.b.data.dtype());
  shapes[0].left_is_transposed =
      a.outer_stride == 1 && HintOf(a.depth_stride) * graph::ByteSize(problem.a.data.dtype()) > kCacheLineBytes;
  // An operand that several products share would be packed for each.
  shapes[0].right_is_packed = problem.packing != nullptr && graph::Product(batch).is_constant() &&
                              std::ranges::all_of(std::views::iota(size_t{0}, batch.size()),
                                                  [&](size_t d) { return batch[d] == 1 || problem.b.strides[d] != 0; });
  // Packing `a` instead leaves large weights where they lie, at the price of transposing the results.
  if (b.depth_stride == 1 && !shapes[0].right_is_narrow) shapes.push_back(shape_of(b, a, true));
  const GemmPlan plan = PlanAnyGemm(shapes, machine);
  std::optional<DotPlan> dots;
  if (a.depth_stride == 1 && b.depth_stride == 1) dots = PlanDots(shape_of(a, b, false), machine);
  if (dots && (dots->jobs.cycles > plan.jobs.cycles)) dots.reset();

  const bool scales_rows = !dots && SuitsScaledRows(shape_of(a, b, false));

  const bool swaps = !dots && !scales_rows && plan.shape.transposed_result;
  auto matrix = [&](const Side& side, Value data, Value index) {
    return Matrix{
        Address(data, Unflatten(index, batch), side.tensor.strides), {side.outer_stride}, {side.depth_stride}};
  };
  const bool packs = !dots && !scales_rows && plan.shape.right_is_packed;
  if (packs) problem.packing->Emit(plan, [&](Value data, Value index) { return matrix(b, data, index); }, builder);
  const Side& first_side = swaps ? b : a;
  const Side& second_side = swaps ? a : b;
  auto left = [&](Value index, Value first, Value /*count*/) {
    return matrix(first_side, first_side.tensor.data, index).From(first, builder.Index(0));
  };
  auto right = [&](Value index) {
    return packs ? problem.packing->Packed(index) : matrix(second_side, second_side.tensor.data, index);
  };
  auto locate = [&](const Values& in_product) {
    Values coordinates = Unflatten(in_product[0], batch);
    for (Value row : Unflatten(in_product[1], a.outer_sizes)) coordinates.push_back(row);
    coordinates.push_back(in_product[2]);
    return coordinates;
  };
  auto finish = [&](const ResultVector& result) { epilogue({locate(result.coordinates), result.value, result.mask}); };
  if (dots) {
    EmitDots(builder, *dots, {left, right}, finish);
  } else if (scales_rows) {
    EmitScaledRows(builder, shape_of(a, b, false), machine, {left, right}, finish);
  } else {
    EmitGemm(builder, plan, {left, right, problem.memo}, finish, Through(locate, problem.prefetch));
  }
}

}  // namespace dynamo::codegen::cpu
