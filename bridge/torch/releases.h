// What has changed between the releases of PyTorch that we support, where that cannot be seen from a schema.
#pragma once

#include <string_view>

#include "bridge/python/c_api.h"

namespace dynamo::bridge {

// Whether this release computes the ATen op of that name in another way than 2.13, which the op table describes.
bool DiffersFromOpTable(std::string_view op);

// Whether the gradient at a bound of `clamp` may depend on whether that bound is a number or a tensor.
bool ClampTellsBoundsApart();

// If `callable` is a `matmul` or a `linear` that cannot take symbolic sizes, a function that can, for two tensors of
// two or more dimensions and no bias. Borrowed. Otherwise null.
PyObject* SymbolicProductFor(PyObject* callable);

}  // namespace dynamo::bridge
