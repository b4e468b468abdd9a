#pragma once

#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "bridge/python/ref.h"
#include "graph/aten/program.h"
#include "tracer/recording/recording.h"

namespace dynamo::tracer {

struct Probed {
  bool is_guess = false;                     // Another kernel answered than the call's own.
  bridge::Ref returned;                      // What the op returned. Only its structure means anything.
  std::vector<graph::aten::Result> results;  // One per tensor in `returned`, depth first.
  // The written arguments whose layout the op changed, as it does to an `out=` tensor of the wrong size.
  std::vector<std::pair<graph::aten::TensorId, graph::aten::Layout>> resized;
};

// Finds out what a call returns when the op table cannot tell, by trying it.
//
// One of PyTorch's own ops runs on real tensors full of zeros. That gives the CPU kernel's true strides, which meta
// kernels often miss, and spares their import of sympy. Where that is unsafe, too large or fails, and for all custom
// ops, the meta kernel answers. The CPU also answers for a GPU, where a kernel that objects to zeros would end the
// process's use of the device. Any answer is a prediction that whoever runs the call must check.
//
// Symbolic sizes stay so if the meta kernel takes them, and agrees with the real run for their hints. Otherwise they
// are pinned.
//
// Must be called from a dispatch handler. Leaves the random state as it was and no Python error set. Fails with
// InvalidArgument if the op rejects its arguments, and with Unimplemented if its results cannot be recorded.
absl::StatusOr<Probed> Probe(const graph::aten::Program& program, const graph::aten::Call& call,
                             const PythonCall& python);

}  // namespace dynamo::tracer
