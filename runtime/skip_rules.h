// Which callees of compiled code are not worth compiling as frames of their own. They are still traced when compiled
// code calls them, and their own callees are still considered. Needs the GIL.
#pragma once

#include <Python.h>

#include <span>

namespace dynamo::runtime {

// Call it once, before the others. Returns false with an exception set on failure.
bool LoadSkipRules();

// Whether `code` belongs to the standard library, NumPy or PyTorch's plumbing, or is generated.
bool IsLibraryCode(PyCodeObject* code);

// Whether a frame names the torch module, or holds a tensor or an nn.Module in an argument or in its closure.
bool MayUseTensors(PyObject* function, std::span<PyObject* const> arguments);

bool IsTorchModule(PyObject* object);

}  // namespace dynamo::runtime
