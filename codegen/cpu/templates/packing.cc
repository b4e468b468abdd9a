#include "codegen/cpu/templates/packing.h"

#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {

using kernel::Value;

Packing::Packing(graph::DType dtype, int64_t offset)
    : source_(builder_.Buffer(dtype, kernel::Access::kRead) + offset) {}

void Packing::Emit(const GemmPlan& plan, Source right, kernel::Builder& product) {
  const GemmShape& shape = plan.shape;
  const int lanes = plan.tile.lanes;
  const int64_t width = plan.tile.width();
  const int64_t panels = CeilDiv(shape.columns.constant(), width);
  const int64_t capacity = RoundUp(shape.depth.constant(), lanes);
  elements_per_product_ = panels * width * capacity;
  bytes_ = shape.batch.constant() * elements_per_product_ * graph::ByteSize(shape.dtype);
  packed_ = product.Buffer(shape.dtype, kernel::Access::kRead);

  const Value result = builder_.Buffer(shape.dtype, kernel::Access::kWrite);
  builder_.ForEachTask(shape.batch * panels, [&](Value task) {
    const Value first = task % panels * width;
    Pack(right(source_, task / panels).From(first, builder_.Index(0)),
         {PieceLength(first, shape.columns, width), builder_.Index(shape.depth), Divides(width, shape.columns),
          Divides(lanes, shape.depth)},
         {result + task * (width * capacity), lanes, width, capacity});
  });
}

}  // namespace dynamo::codegen::cpu
