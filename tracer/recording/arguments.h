// Reading the Python values that torch functions and ATen ops are given. Nothing here leaves a Python error set.
#pragma once

#include <Python.h>

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "graph/aten/program.h"
#include "tracer/recording/operator.h"

namespace dynamo::tracer {

enum class TensorPlaces : uint8_t { kNowhere, kTopLevel, kTopLevelOrInTuple, kAnywhere };

// Refuses a value that PyTorch could read behind the dispatcher's back or that runs user code when read: anything but
// plain data, stand-ins in the given places, and tuples, lists and slices of these.
absl::Status CheckPlainData(PyObject* value, TensorPlaces places);

// Whether a tuple or list, at any depth, or `value` itself is a tensor that satisfies `test`.
bool AnyTensor(PyObject* value, absl::FunctionRef<bool(PyObject*)> test);

// The same for a symbolic int.
bool HasSymInt(PyObject* value);

// The CPU or a CUDA device. One without an index is the current one.
absl::StatusOr<int> ToDevice(PyObject* device);

// Converts one argument of an op. Refuses a device that ToDevice() does, layouts other than strided, and pinned memory.
absl::StatusOr<graph::aten::Argument> ToArgument(
    const Operator::Parameter& parameter, PyObject* value,
    absl::FunctionRef<absl::StatusOr<graph::aten::TensorId>(PyObject*)> tensor_id);

}  // namespace dynamo::tracer
