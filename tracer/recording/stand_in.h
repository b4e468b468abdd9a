// Tensors with metadata and no storage. Outside a recorded call, every op on one raises.
#pragma once

#include <Python.h>

#include <cstdint>

#include "bridge/python/ref.h"
#include "graph/aten/program.h"

namespace dynamo::tracer {

// Whether `object` is a stand-in of any recorder.
bool IsStandIn(PyObject* object);

enum class Gradient : uint8_t { kNone, kLeaf, kWithHistory };

// Null, with the Python error set, on failure. Must not be called in inference mode.
bridge::Ref NewStandIn(const graph::aten::Tensor& tensor, Gradient gradient = Gradient::kNone);

// Changes the metadata of `stand_in` in place. For use below autograd. False, with the Python error set, on failure.
bool Restride(PyObject* stand_in, const graph::aten::Layout& layout);

}  // namespace dynamo::tracer
