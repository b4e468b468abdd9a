#include "runtime/errors.h"

namespace dynamo::runtime {

const ErrorTypes& Errors() {
  static const ErrorTypes errors = [] {
    const auto define = [](const char* name, PyObject* base, const char* doc) {
      return PyErr_NewExceptionWithDoc(name, doc, base, nullptr);
    };
    PyObject* base = define("cdynamo.exc.TorchDynamoException", PyExc_RuntimeError, "An error of the compiler's own.");
    return ErrorTypes{
        .base = base,
        .unsupported = define("cdynamo.exc.Unsupported", base, "A graph break under `fullgraph=True`."),
        .backend_failed = define("cdynamo.exc.BackendCompilerFailed", base, "A backend raised `inner_exception`."),
        .invalid_backend = define("cdynamo.exc.InvalidBackend", base, "No backend has the given name."),
        .uncaptured_higher_order_op = define("cdynamo.exc.UncapturedHigherOrderOpError", base,
                                             "A body of `cond`, `while_loop` or `map` changes outer state."),
        .recompile_limit = define("cdynamo.exc.FailOnRecompileLimitHit", PyExc_Exception,
                                  "A frame was compiled too often under `fullgraph=True`.")};
  }();
  return errors;
}

}  // namespace dynamo::runtime
