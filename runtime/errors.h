// The exception classes of `cdynamo.exc`. They live as long as the process. Needs the GIL.
#pragma once

#include <Python.h>

#include <string_view>

namespace dynamo::runtime {

struct ErrorTypes {
  PyObject* base;
  PyObject* unsupported;
  PyObject* backend_failed;
  PyObject* invalid_backend;
  PyObject* uncaptured_higher_order_op;
  PyObject* recompile_limit;
  PyObject* user_error;
  PyObject* torch_runtime_error;
  PyObject* recompile;
  PyObject* package;
  PyObject* internal;
  PyObject* verification;
  PyObject* forbidden_call;  // Both an `Unsupported` and, as in PyTorch, an AssertionError.
  PyObject* constraint_violation;
};

const ErrorTypes& Errors();

// Sets an exception. Under `config.verbose` its message ends with the compiler's own stack.
void Raise(PyObject* type, std::string_view message);

// Replaces the pending exception by one of `type` that has it as its cause and as `inner_exception`. The message is
// `prefix` followed by the inner one's. One that is no `Exception`, such as KeyboardInterrupt, stays.
void RaiseFromPending(PyObject* type, std::string_view prefix);

// Makes the pending exception an InternalTorchDynamoError, unless it is one of the compiler's own. `frame` names the
// user's function.
void WrapUnexpectedError(std::string_view frame);

}  // namespace dynamo::runtime
