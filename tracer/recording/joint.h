// Records a backward pass, by having PyTorch's autograd engine run it on stand-ins.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "graph/size_context.h"
#include "tracer/recording/recording.h"

namespace dynamo::tracer {

// A forward pass followed by its backward pass. A tangent is the gradient of an output.
struct Joint {
  // The inputs are those of the forward pass and then the tangents. The outputs are those of the forward pass and then
  // the gradients, each in memory of its own and, where that is dense, in its input's layout.
  Recording recording;
  int forward_calls = 0;
  std::vector<int> tangent_outputs;  // The number of the output that each tangent is for.
  std::vector<int> gradient_inputs;  // The number of the input that each gradient is for.
};

// Differentiates those outputs of `forward` that `expects_tangent` and require gradients. The recording has its
// `requires_grad`, and neither compound calls nor custom ops. `sizes` has its symbols, and gains the conditions that
// the result depends on. Needs the GIL, leaves no Python error set, and changes no mode.
absl::StatusOr<Joint> RecordJoint(const Recording& forward, const std::vector<bool>& expects_tangent,
                                  graph::SizeContext& sizes);

}  // namespace dynamo::tracer
