// Each pass keeps what a graph computes, and buffers that are live together never share memory.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/fusion/fuse.h"
#include "codegen/passes/hoist_checks.h"
#include "codegen/passes/legalize.h"
#include "codegen/passes/share_heads.h"
#include "codegen/passes/split_reductions.h"
#include "codegen/plan/arena.h"
#include "codegen/plan/placement.h"
#include "graph/builder.h"
#include "graph/testing/rewrites.h"
#include "graph/text.h"
#include "oracle/generator.h"

namespace dynamo::codegen {
namespace {

using graph::Builder;
using graph::DType;
using graph::Graph;
using graph::ReduceKind;
using graph::ValueId;

int Between(int low, int high) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1)); }

Graph AnyGraph() { return oracle::RandomGraph(Between(0, 1 << 30), Between(1, 20), /*elements=*/100).value(); }

// Keys and values whose heads repeat in runs, which can be shared, or in cycles, which cannot.
Graph AttentionWithRepeatedHeads() {
  Builder b;
  const int heads = Between(1, 3);
  const int repeats = Between(2, 4);
  const graph::Sizes sizes = {1, heads * repeats, 3, 2};
  const auto repeated = [&] {
    graph::Sizes at = graph::Coordinates(sizes);
    at[1] = Between(0, 3) == 0 ? Mod(at[1], heads) : FloorDiv(at[1], repeats);
    return b.Reindex(b.Input({DType::kF32, {1, heads, 3, 2}}), sizes, at);
  };
  const ValueId queries = b.Input({DType::kF32, sizes});
  const ValueId keys = repeated();
  b.Output(b.Attention(queries, keys, repeated(), std::nullopt, {.causal = Between(0, 1) == 0}));
  return std::move(b).Finish().value();
}

// In integers, so that one lost or repeated element shows.
Graph LongReduction() {
  Builder b;
  const int rows = Between(1, 3);
  const int dim = Between(0, 1);
  graph::Sizes sizes = {rows, rows};
  sizes[dim] = (1 << 17) / rows + Between(1, 40);
  const ReduceKind kind = *rc::gen::element(ReduceKind::kSum, ReduceKind::kSum, ReduceKind::kMin, ReduceKind::kMax);
  const ValueId positive = b.Iota(Dot(graph::Coordinates(sizes), {3, 5}) + 1, sizes);
  b.Output(b.Reduce(kind, positive, Between(0, 1) == 0 ? graph::Dims{dim} : graph::Dims{0, 1}));
  return std::move(b).Finish().value();
}

RC_GTEST_PROP(Passes, EachVerifiesAndKeepsTheResult, ()) {
  const int sort = Between(0, 39);
  Graph before = sort == 39 ? LongReduction() : sort >= 35 ? AttentionWithRepeatedHeads() : AnyGraph();
  const int data_seed = Between(0, 99);
  using Pass = absl::StatusOr<Graph> (*)(Graph);
  const Pass legalize = [](Graph graph) { return Legalize(graph); };  // NOLINT(performance-unnecessary-value-param)
  const Pass split = [](Graph graph) { return SplitReductions(std::move(graph)); };
  for (const Pass pass : {legalize, ShareHeads, split, HoistChecks}) {
    absl::StatusOr<Graph> after = pass(before);
    RC_LOG() << ToString(before) << "\n";
    RC_ASSERT(after.status().ToString() == "OK");
    if (ToString(*after) == ToString(before)) continue;
    RC_ASSERT(CheckRewrite(before, *after, data_seed).ToString() == "OK");
    before = *std::move(after);
  }
}

void RequireSeparate(const std::vector<Lifetime>& buffers, const ArenaLayout& arena) {
  RC_ASSERT(arena.offsets.size() == buffers.size());
  for (size_t a = 0; a < buffers.size(); ++a) {
    const int64_t start = arena.offsets[a];
    const int64_t end = start + buffers[a].bytes;
    RC_ASSERT(start >= 0 && start % kArenaAlignment == 0 && end <= arena.bytes);
    for (size_t b = 0; b < a; ++b) {
      if (buffers[a].last < buffers[b].first || buffers[b].last < buffers[a].first) continue;
      RC_ASSERT(std::max(start, arena.offsets[b]) >= std::min(end, arena.offsets[b] + buffers[b].bytes));
    }
  }
}

RC_GTEST_PROP(Arena, LiveBuffersNeverOverlap, ()) {
  std::vector<Lifetime> buffers(Between(0, 25));
  for (Lifetime& buffer : buffers) {
    buffer.bytes = *rc::gen::element<int64_t>(0, 1, 63, 64, 65, 128, 1000, int64_t{1} << 40);
    buffer.first = Between(0, 10);
    buffer.last = buffer.first + Between(0, 4);
  }
  RequireSeparate(buffers, LayOutArena(buffers));
}

// Reads the lives of the temporaries back from the addresses that the steps are given.
RC_GTEST_PROP(Plan, TemporariesLiveWhileTheyAreUsed, ()) {
  const Graph graph = HoistChecks(Legalize(AnyGraph()).value()).value();
  RC_LOG() << ToString(graph);
  const Schedule schedule = Fuse(graph, {.threads = Between(1, 4)}).value();
  const Placement placement(schedule);
  std::map<int, int> owners;
  for (int time = 0; const Step& step : schedule.steps) {
    const std::vector<Address> addresses = placement.Addresses(step);
    for (size_t i = 0; i < addresses.size(); ++i) {
      const auto [number, offset] = step.arguments[i];
      const Buffer& buffer = schedule.buffers[number];
      RC_ASSERT((buffer.kind == Buffer::Kind::kTemporary) == (addresses[i].space == Address::Space::kArena));
      if (buffer.kind != Buffer::Kind::kTemporary) continue;
      const Temporary& temporary = placement.temporaries()[addresses[i].index];
      RC_ASSERT(owners.try_emplace(addresses[i].index, number).first->second == number);
      RC_ASSERT(temporary.first <= time && time <= temporary.last);
      RC_ASSERT(SameForm(temporary.bytes, buffer.bytes) && SameForm(addresses[i].offset, offset));
    }
    ++time;
  }
}

}  // namespace
}  // namespace dynamo::codegen
