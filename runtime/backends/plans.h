// What the graphs that run on our own kernels have in common. Everything here needs the GIL.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "bridge/python/ref.h"
#include "graph/aten/lower.h"
#include "runtime/backends/runnable_plan.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

// For a plan that makes all the calls of `recording`, which it borrows. Fails if no one device can. Symbolic sizes need
// a current SizeContext.
absl::StatusOr<PlanRequest> RequestFor(const tracer::Recording& recording, std::span<const int64_t> hints,
                                       NativeOptions options);

// The tensors that a plan fills in one run.
struct Buffers {
  // Appends a new one. False, with the Python error set, if memory runs out.
  bool Allocate(const graph::aten::Tensor& like, std::span<const int64_t> symbols);

  absl::InlinedVector<bridge::Ref, 4> tensors;
  absl::InlinedVector<void*, 4> addresses;
};

// The dtype and layout of each output.
std::vector<graph::aten::Tensor> OutputTensors(const graph::Graph& graph, int device);

// The inputs whose versions a run must advance, each as often as eager would. An op such as `t_` on a view counts too,
// unless it is among the `view_calls` that the run makes for real.
std::vector<int> VersionBumps(const tracer::Recording& recording, const graph::aten::Lowered& lowered,
                              const std::vector<int>& view_calls);

}  // namespace dynamo::runtime
