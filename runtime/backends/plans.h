// What the graphs that run on our own kernels have in common. Everything here needs the GIL.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "bridge/python/ref.h"
#include "codegen/plan/plan.h"
#include "graph/aten/lower.h"
#include "runtime/backends/compiled_graph.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

// Lets other threads run meanwhile.
absl::StatusOr<std::unique_ptr<codegen::Plan>> CompilePlan(const graph::Graph& graph,
                                                           std::span<const graph::Size> symbols,
                                                           std::span<const int64_t> hints);

bool IsWorthReleasingGil(const codegen::Plan& plan);
// An estimate of how many runs take as long as compiling it.
double RunsPerCompilation(const codegen::Plan& plan);

// Also ends profiling.
std::vector<LaunchTime> TakeLaunchTimes(codegen::Plan& plan);

// The tensors that a plan fills in one run.
struct Buffers {
  // Appends a new one. False, with the Python error set, if memory runs out.
  bool Allocate(graph::DType dtype, graph::SizeSpan sizes, graph::SizeSpan strides, std::span<const int64_t> symbols);
  bool Allocate(const graph::aten::Tensor& like, std::span<const int64_t> symbols) {
    return Allocate(like.dtype, like.layout.sizes, like.layout.strides, symbols);
  }

  absl::InlinedVector<bridge::Ref, 4> tensors;
  absl::InlinedVector<void*, 4> addresses;
};

// The dtype and layout of each output.
std::vector<graph::aten::Tensor> OutputTensors(const graph::Graph& graph);

// The inputs whose versions a run must advance, each as often as eager would. An op such as `t_` on a view counts too,
// unless it is among the `view_calls` that the run makes for real.
std::vector<int> VersionBumps(const tracer::Recording& recording, const graph::aten::Lowered& lowered,
                              const std::vector<int>& view_calls);

}  // namespace dynamo::runtime
