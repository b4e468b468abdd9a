// Between real code objects and the `bytecode` library's plain data. Needs the GIL.
#pragma once

#include <Python.h>

#include <optional>
#include <string>
#include <vector>

#include "bridge/python/ref.h"
#include "bytecode/code.h"
#include "bytecode/continuation.h"
#include "bytecode/stack_analysis.h"

namespace dynamo::tracer {

// That of the CPython that this is built for.
inline constexpr auto kBytecodeVersion = static_cast<bytecode::Version>(bridge::kPythonMinor - 11);

struct DecodedCode {
  PyCodeObject* object = nullptr;  // It owns this struct.
  bytecode::Code code;
  std::vector<bytecode::Slot> slots;
  std::string file;
  std::string name;
  mutable std::optional<bytecode::StackAnalysis> stacks = std::nullopt;  // Made on first use.

  // The stack before an instruction that can be reached.
  const bytecode::Stack& StackAt(int index) const;
  PyObject* Constant(int index) const { return PyTuple_GET_ITEM(object->co_consts, index); }
  PyObject* Name(int index) const { return PyTuple_GET_ITEM(object->co_names, index); }
};

// Decodes `code` on first use. Null, with no error set, if it is malformed.
const DecodedCode* Decoded(PyCodeObject* code);

// The code object for a continuation of `original`. `state_factory` is needed only by a single step.
bridge::Ref MakeCodeObject(const DecodedCode& original, const bytecode::Continuation& continuation,
                           PyObject* state_factory);

}  // namespace dynamo::tracer
