// Calls of an entry that is in no cache, as for a function compiled ahead of time. Needs the GIL.
#pragma once

#include <Python.h>

#include <optional>
#include <span>
#include <vector>

#include "bridge/python/ref.h"
#include "runtime/cache.h"

namespace dynamo::runtime {

// The values with which a call of the Python function `function` would start, one per parameter. Nothing runs. `kwargs`
// may be null. Empty, with an exception set, if the arguments do not fit or if it is no plain function.
std::optional<std::vector<bridge::Ref>> BindCall(PyObject* function, PyObject* args, PyObject* kwargs);

// The reverse: calls `function` so that its frame starts with `values`.
bridge::Ref CallWithValues(PyObject* function, const PyCodeObject& signature, std::span<PyObject* const> values);

// Runs an entry that was captured from the frame's start to its return. If its graph fails on the data, `function` runs
// eagerly instead. Raises RuntimeError, with the reason, if a guard fails.
bridge::Ref RunReturningEntry(CacheEntry& entry, PyObject* function, std::span<PyObject* const> values);

}  // namespace dynamo::runtime
