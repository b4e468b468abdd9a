#include "codegen/cuda/loops/mapping.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <vector>

namespace dynamo::codegen::cuda {
namespace {

using graph::Size;

constexpr int kUsualBlockThreads = 256;
constexpr int kRowBlockThreads = 128;
// A row is shared among fewer threads if that leaves each at most this many elements, and the device busy.
constexpr int64_t kElementsPerMember = 16;
// Vectors multiply a kernel's code and registers.
constexpr size_t kMaxVectorisedExprs = 640;
// Shorter runs than this are not worth reading together.
constexpr int64_t kShortRun = 8;

bool IsReduction(const Expr& expr) { return expr.kind == Expr::Kind::kReduce; }

// How many of `loops` it takes to give `id` all its variables among them.
size_t DepthOf(const Dependences& dependences, ExprId id, graph::SizeSpan loops) {
  size_t depth = loops.size();
  while (depth > 0 && !dependences.VariesWith(id, loops[depth - 1])) --depth;
  return depth;
}

// The reductions that are inside no other's loops.
std::vector<ExprId> OuterReductions(const LoopNest& nest, const Dependences& dependences) {
  std::vector<ExprId> reductions;
  dependences.Traverse(SinkInputs(nest), [&](ExprId id) {
    const auto is_outside = [&](Size variable) { return Contains(nest.domain, variable); };
    if (IsReduction(nest.exprs[id]) && std::ranges::all_of(dependences.Of(id), is_outside)) reductions.push_back(id);
    return true;
  });
  return reductions;
}

// Whether the loads of `reduction` find neighbours in memory in the next row rather than in its own next iteration.
bool ReadsAcrossRows(const LoopNest& nest, const Dependences& dependences, ExprId reduction, Size row) {
  const graph::Sizes& loops = nest.exprs[reduction].loops;
  const int64_t run = TypicalExtent(loops.back());
  int votes = 0;
  dependences.Traverse({nest.exprs[reduction].operands[0]}, [&](ExprId id) {
    const Expr& expr = nest.exprs[id];
    const std::optional<Size> across = expr.kind == Expr::Kind::kLoad ? StrideAlong(expr.access.index, row) : 0;
    if (across == 0 || DepthOf(dependences, id, loops) == 0) return true;
    const bool is_along = StrideAlong(expr.access.index, loops.back()) == 1;
    votes += across == 1 || (run < kShortRun && loops.size() > 1) ? 1 : is_along ? -1 : 0;
    return true;
  });
  return votes > 0;
}

}  // namespace

int ThreadsFor(int64_t count, int64_t most) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(count, 1, most))));
}

size_t DepthOfFirstReduction(const LoopNest& nest, const Dependences& dependences, absl::Span<const ExprId> roots,
                             graph::SizeSpan loops) {
  size_t first = loops.size();
  dependences.Traverse(roots, [&](ExprId id) {
    const size_t depth = DepthOf(dependences, id, loops);
    if (depth > 0 && IsReduction(nest.exprs[id])) first = std::min(first, depth);
    return depth > 0;
  });
  return first;
}

int LanesAlong(const LoopNest& nest, const Dependences& dependences, absl::Span<const ExprId> roots, Size variable) {
  int narrowest = kBufferAlignment;
  bool reduces = false;
  const auto note = [&](const Access& access) {
    if (access.offset != kNoExpr && dependences.VariesWith(access.offset, variable)) return;
    if (StrideAlong(access.index, variable) == 1) {
      narrowest = std::min(narrowest, std::max(ByteSize(nest.arguments[access.argument].dtype), 2));
    }
  };
  dependences.Traverse(roots, [&](ExprId id) {
    if (!dependences.VariesWith(id, variable)) return false;
    reduces |= IsReduction(nest.exprs[id]);
    if (nest.exprs[id].kind == Expr::Kind::kLoad) note(nest.exprs[id].access);
    return true;
  });
  for (const Sink& sink : nest.sinks) {
    if (std::ranges::count(roots, sink.value) == 0 || !Contains(sink.loops, variable)) continue;
    if (sink.kind == Sink::Kind::kAdd) return 1;
    if (sink.kind == Sink::Kind::kStore) note(sink.access);
  }
  int lanes = reduces ? 1 : kBufferAlignment / narrowest;
  while (lanes > 1 && (Mod(ExtentOf(variable), lanes) != 0 || lanes * nest.exprs.size() > kMaxVectorisedExprs))
    lanes /= 2;
  return lanes;
}

Mapping MapLoops(const LoopNest& nest, const Dependences& dependences, const Target& target) {
  Mapping mapping = {.row_depth = nest.domain.size() - nest.ordered.size()};
  std::vector<ExprId> reductions = OuterReductions(nest, dependences);
  for (ExprId id : reductions) mapping.row_depth = std::min(mapping.row_depth, DepthOf(dependences, id, nest.domain));
  std::erase_if(reductions, [&](ExprId id) { return DepthOf(dependences, id, nest.domain) > mapping.row_depth; });
  const graph::SizeSpan row_loops = graph::SizeSpan(nest.domain).first(mapping.row_depth);
  const int64_t rows = TypicalIterations(row_loops);
  if (reductions.empty()) {
    // A small kernel ends sooner with more threads.
    if (!row_loops.empty() && nest.ordered.empty() && 2 * rows >= target.resident_threads) {
      mapping.row_lanes = LanesAlong(nest, dependences, SinkInputs(nest), row_loops.back());
    }
    mapping.team.block_threads = std::max(ThreadsFor(rows / mapping.row_lanes, kUsualBlockThreads), kernel::kWarpSize);
    return mapping;
  }

  const auto length_of = [&](ExprId id) { return TypicalIterations(nest.exprs[id].loops); };
  const ExprId longest = *std::ranges::max_element(reductions, {}, length_of);
  const int64_t below = TypicalIterations(graph::SizeSpan(nest.domain).subspan(mapping.row_depth));
  const int64_t length = std::max(length_of(longest), below);
  const int64_t idle_per_row = (target.resident_threads + rows - 1) / rows;
  TeamShape& team = mapping.team;
  if (rows > 1 && ReadsAcrossRows(nest, dependences, longest, row_loops.back())) {
    const int side_by_side = ThreadsFor(rows, kernel::kWarpSize);
    team.size = ThreadsFor(std::min(idle_per_row, length / kShortRun), kMaxBlockThreads / side_by_side);
    team.block_threads = std::max(team.size * side_by_side, kRowBlockThreads);
    team.interleaved = true;
    return mapping;
  }
  const Expr& reduction = nest.exprs[longest];
  team.size =
      ThreadsFor(length / LanesAlong(nest, dependences, reduction.operands, reduction.loops.back()), kMaxBlockThreads);
  while (team.size > kernel::kWarpSize && team.size > idle_per_row && 2 * length <= kElementsPerMember * team.size)
    team.size /= 2;
  team.block_threads = std::max(team.size, kRowBlockThreads);
  const int64_t worthwhile = below / std::max(length_of(longest), int64_t{4} * team.size);
  mapping.parts = std::max<int64_t>(std::min(worthwhile, 2 * idle_per_row / team.size), 1);
  return mapping;
}

}  // namespace dynamo::codegen::cuda
