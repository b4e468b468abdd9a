// The way into PyTorch, which we reach without its headers.
//
// Everything in bridge/torch has two implementations: a fast one on C++ symbols found with dlsym and on field offsets
// found by probing, and a slow one on PyTorch's Python API. InitializeTorch() checks each fast path against the Python
// API once and drops those that disagree. Setting CDYNAMO_PORTABLE_BRIDGE=1 drops them all.
//
// Everything in this directory needs the GIL and a successful InitializeTorch(), unless it says otherwise.
#pragma once

#include <Python.h>

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace dynamo::bridge {

// Imports torch and chooses the fast paths. Later calls return the first call's status. Leaves no Python error set.
absl::Status InitializeTorch();

// The names of the fast paths that are not in use, for diagnostics. Empty on a PyTorch that we know well.
std::vector<std::string> DisabledFastPaths();

// torch.Tensor and torch.nn.Parameter.
PyTypeObject* TensorType();
PyTypeObject* ParameterType();

// Whether `object` is a torch.Tensor or an instance of a subclass. Runs no Python code.
bool IsTensor(PyObject* object);

}  // namespace dynamo::bridge
