// Between real code objects and the `bytecode` library's plain data. Needs the GIL.
#pragma once

#include <Python.h>

#include <string>
#include <vector>

#include "bridge/python/ref.h"
#include "bytecode/code.h"
#include "bytecode/continuation.h"

namespace dynamo::tracer {

struct DecodedCode {
  PyCodeObject* object = nullptr;  // It owns this struct.
  bytecode::Code code;
  std::vector<bytecode::Slot> slots;
  std::string file;
  std::string name;

  PyObject* Constant(int index) const { return PyTuple_GET_ITEM(object->co_consts, index); }
  PyObject* Name(int index) const { return PyTuple_GET_ITEM(object->co_names, index); }
};

// Decodes `code` on first use. Null, with no error set, if it is malformed.
const DecodedCode* Decoded(PyCodeObject* code);

// The code object for a continuation of `original`. `state_factory` is needed only by a single step.
bridge::Ref MakeCodeObject(const DecodedCode& original, const bytecode::Continuation& continuation,
                           PyObject* state_factory);

}  // namespace dynamo::tracer
