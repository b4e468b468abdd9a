#include "codegen/cuda/loops/team.h"

#include <algorithm>
#include <cstdint>

#include "graph/size_context.h"

namespace dynamo::codegen::cuda {
namespace {

using graph::DType;
using graph::Size;
using kernel::kWarpSize;
using kernel::Value;

constexpr int64_t kMaxInt32 = INT32_MAX;

}  // namespace

Team::Team(kernel::Builder& builder, TeamShape shape, Size count) : b_(builder), shape_(shape) {
  const int teams = shape.teams_per_block();
  const auto [block, thread] = b_.Grid(CeilDiv(count, teams), shape.block_threads);
  thread_ = thread;
  member_ = shape.size == 1 ? b_.Index(0) : shape.interleaved ? thread / teams : thread % shape.size;
  job_ = block * teams + (teams == 1 ? b_.Index(0) : shape.interleaved ? thread % teams : thread / shape.size);
  if (Mod(count, teams) == 0) return;
  has_job_ = job_ < count;
  job_ = kernel::Min(job_, count - 1);
}

Value Team::Publish(Value scalar) const {
  const Value shared = b_.Scratch(scalar.dtype(), shape_.block_threads);
  b_.Store(shared + thread_, scalar);
  b_.Barrier();
  return shared;
}

Value Team::Reduce(graph::ScalarOp op, Value scalar) const {
  const int reach = shape_.spacing() * shape_.size;
  for (int bit = shape_.spacing(); bit < std::min(reach, kWarpSize); bit *= 2) {
    scalar = b_.Apply(op, {scalar, b_.Exchange(scalar, bit)});
  }
  const int step = std::max(shape_.spacing(), kWarpSize);
  if (reach <= step) return scalar;
  const Value first = Publish(scalar) + (thread_ / reach * reach + thread_ % step);
  Value total = b_.Load(first);
  for (int at = step; at < reach; at += step) total = b_.Apply(op, {total, b_.Load(first + at)});
  return total;
}

Value Team::Prefix(graph::ScalarOp op, Value start, Value scalar) const {
  if (shape_.size == 1) return start;
  const Value first = Publish(scalar) + (thread_ - member_ * shape_.spacing());
  return b_.For(0, member_, 1, {start}, [&](Value other, const kernel::Values& total) {
    return kernel::Values{b_.Apply(op, {total[0], b_.Load(first + other * shape_.spacing())})};
  })[0];
}

void BindPosition(Value position, graph::SizeSpan loops, int lanes, Scope& scope) {
  kernel::Builder& b = position.builder();
  // Division is several times cheaper in 32 bits. For constant sizes the printer finds that out by itself.
  const Size count = IterationCount(loops);
  const bool narrows = loops.size() > 1 && !count.is_constant() && Holds(LessEqual(count, kMaxInt32));
  if (narrows) position = kernel::Max(b.Cast(position, DType::kI32), 0);
  for (size_t k = loops.size(); k-- > 0;) {
    const int step = k + 1 == loops.size() ? lanes : 1;
    Value extent = b.Index(FloorDiv(ExtentOf(loops[k]), step));
    if (!extent.AsConstant()) extent = kernel::Max(b.Cast(extent, position.dtype()), 1);
    extent = b.Cast(extent, position.dtype());
    scope.Bind(loops[k], b.Cast(k == 0 ? position : position % extent, DType::kI64) * step);
    position = position / extent;
  }
  if (lanes > 1) scope.vector = {.variable = loops.back(), .lanes = lanes, .range = loops.back().range()};
}

void When(Value condition, absl::FunctionRef<void()> body) {
  condition ? condition.builder().If(condition, body) : body();
}

}  // namespace dynamo::codegen::cuda
