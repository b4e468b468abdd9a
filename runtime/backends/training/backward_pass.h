#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "bridge/torch/autograd.h"
#include "codegen/backward/partition.h"
#include "graph/aten/lower.h"
#include "runtime/backends/aten_graph.h"
#include "runtime/backends/runnable_plan.h"
#include "runtime/backends/training/kept_inputs.h"
#include "runtime/backends/training/stash.h"
#include "tracer/recording/joint.h"

namespace dynamo::runtime {

// What the two passes of a piece agree on. Its node saves `saved_outputs`, then the stash, then inputs.
struct NodeLayout {
  std::shared_ptr<AtenGraph> aten;
  tracer::Joint joint;
  std::vector<graph::aten::OpaqueCall> opaque_calls;
  int device = graph::aten::kCpu;
  NativeOptions options;
  std::vector<Keeping> keeping;              // By input.
  std::vector<graph::aten::Tensor> outputs;  // Of the piece.
  std::vector<int> saved_outputs;
  Stash stash;
};

// Generates code for each way in which tangents arrive: which of them do, and how they lie. Under `create_graph`, and
// for tangents that are not plain tensors, it runs the forward pass again through ATen and has autograd differentiate
// that. Needs the GIL.
class BackwardPass {
 public:
  BackwardPass(NodeLayout node, std::vector<codegen::Partition::Saved> saved, graph::Graph graph);

  // The backward pass of one run of the forward pass.
  static std::shared_ptr<const bridge::Derivative> Bind(std::shared_ptr<BackwardPass> pass, KeptInputs kept);

  const NodeLayout& node() const { return node_; }
  int kernel_count() const;
  void StartProfile();
  std::vector<LaunchTime> TakeProfile();

 private:
  class Run;
  // For each tangent that has arrived, its dimensions from the innermost outwards, without those along which it
  // repeats.
  using Arrival = std::vector<std::optional<graph::Dims>>;

  struct Code {
    Arrival arrival;
    std::unique_ptr<RunnablePlan> plan;  // Null if there can be none.
    std::vector<int> gradients;          // Those that it gives.
    std::vector<graph::aten::Tensor> buffers;
    bool is_unchecked = false;
    bool is_wrong = false;
  };

  // Null if the gradients must come from ATen.
  Code* CodeFor(const Arrival& arrival, std::span<const int64_t> symbols);
  Code Generate(const Arrival& arrival, std::span<const int64_t> symbols) const;

  const NodeLayout node_;
  const std::vector<codegen::Partition::Saved> saved_;
  const graph::Graph graph_;
  std::deque<Code> codes_;  // Other threads add to it while a run has let go of the GIL.
};

}  // namespace dynamo::runtime
