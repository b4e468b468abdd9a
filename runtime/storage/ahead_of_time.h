// Entries that are compiled for one call and run outside any cache. Errors are as in datum.h.
#pragma once

#include <Python.h>

#include "runtime/storage/entry_data.h"

namespace dynamo::runtime::storage {

// Compiles the call of the Python function `function`, from its start to its return, without running it. This is a
// compilation like any other, with its callbacks, hooks and metrics, but it leaves no entry in the cache.
LoadedEntry CompileCall(const CompileOptions& options, PyObject* function, PyObject* args, PyObject* kwargs);

// Raises RuntimeError, with the reason, if a guard fails.
bridge::Ref RunCall(const LoadedEntry& loaded, PyObject* function, PyObject* args, PyObject* kwargs);

}  // namespace dynamo::runtime::storage
