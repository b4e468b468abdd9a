// Which loop variables each expression of a nest varies with.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "codegen/fusion/loop_nest.h"

namespace dynamo::codegen {

// The nest must outlive this.
class Dependences {
 public:
  explicit Dependences(const LoopNest& nest);

  const graph::Sizes& Of(ExprId id) const { return variables_[id]; }
  bool VariesWith(ExprId id, graph::Size variable) const { return Contains(Of(id), variable); }

  bool HasOneUser(ExprId id) const { return users_[id] == 1; }

  // Calls `enter` once on each of `roots`, and on the inputs of each expression for which it returns true.
  void Traverse(absl::Span<const ExprId> roots, absl::FunctionRef<bool(ExprId)> enter) const;

 private:
  const LoopNest& nest_;
  std::vector<graph::Sizes> variables_;
  std::vector<int> users_;
};

// The expressions that the nest's sinks read.
std::vector<ExprId> SinkInputs(const LoopNest& nest);

}  // namespace dynamo::codegen
