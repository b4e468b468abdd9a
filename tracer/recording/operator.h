#pragma once

#include <Python.h>

#include <cstdint>
#include <string>
#include <vector>

#include "bridge/python/ref.h"
#include "graph/aten/program.h"

namespace dynamo::tracer {

// What the dispatcher knows of one overload of an op, read once and kept for the life of the process.
struct Operator {
  struct Parameter {
    // The types that cannot be told from a value: defaults give these enums as plain integers, and lists may be empty.
    enum class Type : uint8_t { kOther, kTensorList, kDtype, kLayout, kMemoryFormat, kDevice };

    PyObject* name = nullptr;  // Interned.
    Type type = Type::kOther;
    bool keyword_only = false;
    bool written = false;
    bridge::Ref default_value;  // Null if there is none.
  };

  // The operator for a torch._ops.OpOverload. Null, with the Python error set, if its schema cannot be read. Needs the
  // GIL.
  static const Operator* Of(PyObject* overload);

  // Whether a kernel is registered for exactly this dispatch key, such as "Meta". Needs the GIL.
  bool HasKernelFor(const char* key) const;
  // Runs that kernel, whatever the arguments' own keys are. `kwargs` may be null. Needs the GIL.
  bridge::Ref CallKernel(const char* key, PyObject* args, PyObject* kwargs) const;

  bridge::Ref overload;
  bridge::Ref function;        // The C function behind `overload`.
  std::string qualified_name;  // "aten::add.Tensor"
  std::string name;            // As graph::aten::Call::name.
  const graph::aten::OpRow* row = nullptr;
  const graph::aten::OpRow* gradient_row = nullptr;
  std::vector<Parameter> parameters;
  int return_count = 0;
  std::vector<bool> returns_int;  // By position among those.
  int output_mask = -1;           // The position of the parameter that says which gradients it is to return.
  bool returns_list = false;

  bool is_custom = false;     // It is not PyTorch's own, so it may do anything.
  bool is_composite = false;  // It has no kernel but one that calls other ops.
  bool is_view = false;
  bool changes_metadata = false;  // In place, as `t_` and `resize_` do.
  bool is_pointwise = false;
  bool is_random = false;
  bool depends_on_data = false;  // Its result is a Python value or has a shape that the data decides.
};

}  // namespace dynamo::tracer
