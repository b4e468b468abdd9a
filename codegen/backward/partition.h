// Splits a graph that computes both results and their gradients into a forward and a backward graph.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// The joint graph's inputs are those of the forward pass and then the tangents, which are the gradients of its results.
// Its outputs are those of the forward pass and then the gradients of its inputs.
struct ForwardPart {
  // One for each input and each output of the forward pass: whether the backward pass may read it where it lies.
  std::vector<bool> lasting_inputs;
  std::vector<bool> lasting_outputs;
  int64_t call_count = 0;  // Calls with a lower id belong to the forward pass.
};

struct Partition {
  // An input or an output of `forward`.
  struct Saved {
    bool is_input = false;
    int index = 0;
  };

  graph::Graph forward;  // With further outputs, after its own, for the values that only the backward pass reads.
  std::vector<Saved> saved;
  graph::Graph backward;  // Takes what is saved and then the tangents, and gives the gradients.
};

// Saves as few bytes as it can, by a minimum cut, and has the backward pass compute the rest again. Only views and
// elementwise work are done twice. Symbolic sizes need a current SizeContext, for their hints.
absl::StatusOr<Partition> PartitionJoint(const graph::Graph& joint, const ForwardPart& part);

}  // namespace dynamo::codegen
