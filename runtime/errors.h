// The exception classes of `cdynamo.exc`. They live as long as the process. Needs the GIL.
#pragma once

#include <Python.h>

namespace dynamo::runtime {

struct ErrorTypes {
  PyObject* base;
  PyObject* unsupported;
  PyObject* backend_failed;
  PyObject* invalid_backend;
  PyObject* uncaptured_higher_order_op;
  PyObject* recompile_limit;
};

const ErrorTypes& Errors();

}  // namespace dynamo::runtime
