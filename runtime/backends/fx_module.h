#pragma once

#include <vector>

#include "absl/types/span.h"
#include "bridge/python/ref.h"
#include "graph/aten/program.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

// Those of the values passed to a compiled graph that its module takes: the tensors, and each symbol that is not a size
// or a stride of one of them.
std::vector<PyObject*> FxArguments(const tracer::Recording& recording, PyObject* const* passed);

// Builds a torch.fx.GraphModule that takes the FxArguments(), makes the recorded ATen calls, each
// under its grad mode, and returns a tuple of `outputs`. Needs the GIL. Null, with the Python error set, on failure.
// Its control flow must be linked.
//
// With a `fake_mode`, each node's `meta["example_value"]` has the sizes, strides and dtype of its result for the hints:
// as fake tensors of that FakeTensorMode, or on the meta device if it is None.
bridge::Ref BuildFxModule(const tracer::Recording& recording, absl::Span<const graph::aten::TensorId> outputs,
                          PyObject* fake_mode = nullptr);

}  // namespace dynamo::runtime
