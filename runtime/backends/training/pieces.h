// Cuts a recording into pieces, each of which can be one autograd node without anyone noticing.
//
// All the differentiated calls of a piece get their gradients from the same outputs and hooks. So an output that feeds
// another keeps its edge, and independent outputs can run backward apart. Views do not cross from piece to piece: each
// makes those that it needs again. The calls of a piece are for one device.
#pragma once

#include <span>
#include <vector>

#include "graph/aten/program.h"
#include "runtime/backends/training/gradient_flow.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

struct Piece {
  std::vector<int> calls;  // Ascending.
  std::vector<graph::aten::TensorId> outputs;
  // It has calls that no device's code can make, that measure, or that autograd has to see themselves: compound ones,
  // custom ops, views that the user gets, and writes that change the history of a tensor from before the piece.
  bool is_for_aten = false;
};

// The tensors whose gradients can be observed: the outputs, the inputs to which a write gives history, and those that
// are given to hooks and custom functions.
std::vector<graph::aten::TensorId> ObservedTensors(const tracer::Recording& recording);

// In the order in which to run them. `flow` is from ObservedTensors(). No piece has calls from both sides of a barrier.
std::vector<Piece> CutIntoPieces(const tracer::Recording& recording, const GradientFlow& flow,
                                 std::span<const int> barriers);

}  // namespace dynamo::runtime
