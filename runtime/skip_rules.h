// Which callees of compiled code are not compiled as frames of their own. They are still traced when compiled code
// calls them, and their own callees are still considered. Needs the GIL.
#pragma once

#include <Python.h>

#include <span>

namespace dynamo::runtime {

// Call it once, before the others. Returns false with an exception set on failure.
bool LoadSkipRules();

// Why no frame of `code` is compiled, such as that it belongs to the standard library. Null if there is no reason.
const char* WhySkipped(PyCodeObject* code);

// Whether `code` belongs to the `cdynamo` package.
bool IsOwnCode(PyCodeObject* code);

// Why this frame is not compiled although others of its code may be, such as that it shows no sign of using tensors.
// Null if there is no reason.
const char* WhySkipped(PyObject* function, std::span<PyObject* const> arguments);

bool IsTorchModule(PyObject* object);

}  // namespace dynamo::runtime
