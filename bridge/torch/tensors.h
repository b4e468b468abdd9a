// The memory of dense tensors. Scalar types are the numbers of c10::ScalarType, and strides count elements.
#pragma once

#include <Python.h>

#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "bridge/python/ref.h"
#include "bridge/torch/cuda.h"

namespace dynamo::bridge {

// The address of the first element of `tensor`, or nothing unless its storage holds `span_bytes` from there on: a
// storage can be shrunk or freed without its tensors noticing. `tensor` must have TensorFacts. Sets no Python error.
std::optional<void*> ReadableData(PyObject* tensor, int64_t span_bytes);

// Likewise, but first gives a copy-on-write storage its own memory, which moves the data of every tensor on it.
std::optional<void*> WritableData(PyObject* tensor, int64_t span_bytes);

// An uninitialised tensor, as torch.empty_strided makes it. Null, with the Python error set, if memory runs out.
Ref NewTensor(int scalar_type, absl::Span<const int64_t> sizes, absl::Span<const int64_t> strides, int device = kCpu);

// A tensor over memory that it does not own. It, and every view of it, must die before that memory does.
Ref BorrowMemory(void* data, int scalar_type, absl::Span<const int64_t> sizes, absl::Span<const int64_t> strides,
                 int device = kCpu);

// Tells autograd that `tensor`, which is not an inference tensor, has been written.
void BumpVersion(PyObject* tensor);

// How many elements lie from the first to the last of a strided tensor, both included; 0 if it is empty.
int64_t ElementSpan(absl::Span<const int64_t> sizes, absl::Span<const int64_t> strides);

}  // namespace dynamo::bridge
