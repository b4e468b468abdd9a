// Decides how a nest's loops map onto vectors and threads.
#pragma once

#include <cstdint>

#include "codegen/cpu/templates/template.h"
#include "codegen/fusion/loop_nest.h"
#include "codegen/loops/dependences.h"

namespace dynamo::codegen::cpu {

// The nest and its dependences must outlive this.
class Strategy {
 public:
  Strategy(const LoopNest& nest, const Dependences& dependences, const Machine& machine);

  // Innermost loops run in vectors, unless they are inside this one, which then does instead. That suits reductions
  // down columns, over pooling windows, and over too few elements to fill a vector. A constant if there is none.
  graph::Size column() const { return column_; }
  // The width of the loop over `variable`, should it run in vectors. It may span several registers, which gives a
  // reduction as many accumulators.
  int Lanes(graph::Size variable) const;
  // Where to cut that loop, from 0 to its extent, so that the tests of pads and concats are constant in each piece.
  graph::Sizes Cuts(graph::Size variable) const;
  // Whether to spell out the iterations of `reduction` when it is inside a vector loop.
  bool Unrolls(ExprId reduction) const;

  // A task is one iteration of the first `task_depth` loops of the domain, and one of `parts` shares of the next.
  int task_depth() const { return task_depth_; }
  int64_t parts() const { return parts_; }
  graph::Size task_count() const;
  bool worth_threading() const;
  double estimated_seconds() const;

 private:
  double EstimateCycles(graph::Size column) const;
  graph::Size VectorLoop(graph::SizeSpan scope, graph::SizeSpan enclosing, graph::Size column) const;
  int64_t UnrolledInstructions(ExprId reduction) const;
  void ChooseColumn();
  void ChooseRegisters(const Target& target);
  void ChooseTasks(int threads);
  int DeepestTaskDepth() const;

  const LoopNest& nest_;
  const Dependences& dependences_;
  int register_lanes_ = 1;
  int registers_ = 1;
  graph::Size column_;
  double cycles_ = 0;
  int task_depth_ = 0;
  int64_t parts_ = 1;
};

// Roughly how many simple instructions `expr` takes, its inputs aside, if it reads memory contiguously.
int InstructionCount(const Expr& expr);

}  // namespace dynamo::codegen::cpu
