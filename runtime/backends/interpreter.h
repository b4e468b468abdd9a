#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "bridge/python/ref.h"
#include "graph/aten/program.h"
#include "runtime/backends/compiled_graph.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

// The positions of the calls that a faithful run must make. That is all but the unused views and copies, which
// PyTorch's autograd added while recording and will add again.
std::vector<int> NeededCalls(const tracer::Recording& recording);

// The positions of the view calls that lead to `targets` from the tensors that own their storages.
std::vector<int> ViewCalls(const tracer::Recording& recording, absl::Span<const graph::aten::TensorId> targets);

// Some calls of a recording, and perhaps a graph that does the same faster.
struct Stretch {
  std::vector<int> calls;
  std::shared_ptr<CompiledGraph> graph;  // Takes `inputs` and the recording's symbols, and gives `outputs`.
  std::vector<graph::aten::TensorId> inputs;
  std::vector<graph::aten::TensorId> outputs;
  // Whether the graph takes each of these to require gradients. If it is wrong about one, the calls are made instead.
  std::vector<std::pair<graph::aten::TensorId, bool>> assumptions;
};

// Makes some of a recording's calls through ATen, one by one. Borrows the recording. Needs the GIL, and is reentrant.
class Interpreter {
 public:
  // Each tensor is released after its last use, unless it is one of the recording's outputs.
  Interpreter(const tracer::Recording& recording, const std::vector<int>& calls);
  Interpreter(const tracer::Recording& recording, std::vector<Stretch> stretches);

  bool empty() const { return steps_.empty(); }
  std::span<const Stretch> stretches() const { return stretches_; }

  // `tensors` is indexed by TensorId, and starts with those that the calls read and do not make. On failure, returns
  // the position of the call that failed, with the Python error set. A result with unforeseen strides is a failure
  // before position `undo_limit`, and is copied into the foreseen ones after. `passed` are the values of the symbols.
  std::optional<int> Run(std::vector<bridge::Ref>& tensors, std::span<const int64_t> passed, int undo_limit) const;

 private:
  struct Step {
    int call = 0;
    absl::InlinedVector<graph::aten::TensorId, 2> last_uses;
  };

  bool RunCall(int position, std::vector<bridge::Ref>& tensors, std::span<int64_t> symbols, int undo_limit) const;

  const tracer::Recording& recording_;
  std::vector<Stretch> stretches_;
  std::vector<Step> steps_;  // Of all the stretches.
};

}  // namespace dynamo::runtime
