#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "graph/aten/program.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

// Which of some tensors of a recording, the sinks, can send a gradient back to each call and storage. Errs towards yes.
// Borrows the recording, which has its `requires_grad`.
class GradientFlow {
 public:
  // A bit for each sink. No word at all means no sink.
  using Sinks = absl::InlinedVector<uint64_t, 1>;

  GradientFlow(const tracer::Recording& recording, std::span<const graph::aten::TensorId> sinks);

  const Sinks& OfCall(int position) const { return of_calls_[position]; }
  bool Reaches(graph::aten::TensorId id) const {
    return MayRequireGrad(id) && !of_storages_[program_.tensor(id).storage.index].empty();
  }

  // At any time.
  bool MayRequireGrad(graph::aten::TensorId id) const { return may_require_grad_[id.index]; }
  // Whether autograd records the call as the new history of a tensor that it writes to.
  bool WritesHistory(int position) const { return writes_history_[position]; }

 private:
  void FindWritesOfHistory();

  const graph::aten::Program& program_;
  std::vector<bool> may_require_grad_;
  std::vector<bool> writes_history_;
  std::vector<Sinks> of_calls_;
  std::vector<Sinks> of_storages_;
};

}  // namespace dynamo::runtime
