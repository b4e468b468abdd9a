// Symbolic sizes as `torch.SymInt`. The current graph::SizeContext answers what PyTorch asks about one, so its checks
// of sizes become conditions. All need the GIL.
#pragma once

#include <Python.h>

#include <optional>

#include "bridge/python/ref.h"
#include "graph/size.h"

namespace dynamo::tracer {

// An int if the size is known to be a constant. These give null, with the Python error set, on failure.
bridge::Ref NewSymInt(graph::Size size);
bridge::Ref NewSymIntTuple(graph::SizeSpan sizes);

// The size in a SymInt that came from NewSymInt(), or that PyTorch computed from such. Sets no Python error.
std::optional<graph::Size> SizeInSymInt(PyObject* value);
// The same for a `torch.SymBool` or `torch.SymFloat`, as the plain value that it is decided to be. Otherwise null.
bridge::Ref DecidedValue(PyObject* value);

}  // namespace dynamo::tracer
