// The functions behind `interpolate` work out their result's size in C++ that fixes every size of the input. Here the
// same is done with symbolic ones. Needs the GIL.
#pragma once

#include <Python.h>

#include <optional>

#include "bridge/python/ref.h"
#include "tracer/recording/op_log.h"

namespace dynamo::tracer {

// Makes such a call, if it is a well-formed one on a stand-in with a symbolic size. The result is null, with the Python
// error set, if it raises.
std::optional<bridge::Ref> ResampleSymbolically(const OpLog& log, PyObject* callable, PyObject* args, PyObject* kwargs);

}  // namespace dynamo::tracer
