#include "runtime/errors.h"

#include <execinfo.h>

#include <array>
#include <span>
#include <string>

#include "absl/debugging/symbolize.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "bridge/python/ref.h"
#include "runtime/settings.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

// The innermost of our own native frames, last.
std::string CompilerStack() {
  std::array<void*, 32> frames{};
  const int count = backtrace(frames.data(), frames.size());
  std::string lines;
  for (void* frame : std::span(frames).first(count)) {
    std::array<char, 256> name{};
    if (absl::Symbolize(frame, name.data(), name.size()) && absl::StartsWith(name.data(), "dynamo::")) {
      lines = absl::StrCat("\n  ", name.data(), lines);
    }
  }
  return "\nThe compiler's stack:" + lines;
}

}  // namespace

const ErrorTypes& Errors() {
  static const ErrorTypes errors = [] {
    const auto define = [](const char* name, PyObject* base, const char* doc) {
      return PyErr_NewExceptionWithDoc(name, doc, base, nullptr);
    };
    PyObject* base = define("cdynamo.exc.TorchDynamoException", PyExc_RuntimeError, "An error of the compiler's own.");
    PyObject* unsupported = define("cdynamo.exc.Unsupported", base, "A graph break where none is allowed.");
    return ErrorTypes{
        .base = base,
        .unsupported = unsupported,
        .backend_failed = define("cdynamo.exc.BackendCompilerFailed", base, "A backend raised `inner_exception`."),
        .invalid_backend = define("cdynamo.exc.InvalidBackend", base, "No backend has the given name."),
        .uncaptured_higher_order_op = define("cdynamo.exc.UncapturedHigherOrderOpError", base,
                                             "A body of `cond`, `while_loop` or `map` changes outer state."),
        .recompile_limit = define("cdynamo.exc.FailOnRecompileLimitHit", PyExc_Exception,
                                  "A frame has been compiled as often as the limit allows."),
        .user_error = define("cdynamo.exc.UserError", base, "The program misuses the compiler's interface."),
        .torch_runtime_error =
            define("cdynamo.exc.TorchRuntimeError", base, "An op rejected its inputs in a capture that runs nothing."),
        .recompile = define("cdynamo.exc.RecompileError", base, "A recompilation under `error_on_recompile`."),
        .package = define("cdynamo.exc.PackageError", base, "Compiled code cannot be saved or loaded."),
        .internal = define("cdynamo.exc.InternalTorchDynamoError", base, "The compiler failed unexpectedly."),
        .verification = define("cdynamo.exc.VerificationError", base, "Compiled code differs from ATen."),
        .forbidden_call =
            define("cdynamo.exc.ForbiddenCall", bridge::NewTuple({unsupported, PyExc_AssertionError}).get(),
                   "Traced code calls a function that `forbid_in_graph` has marked."),
        .constraint_violation =
            define("cdynamo.exc.ConstraintViolationError", base, "A size cannot vary as `mark_dynamic` says.")};
  }();
  return errors;
}

void Raise(PyObject* type, std::string_view message) {
  const Ref text = bridge::NewString(absl::StrCat(message, CurrentSettings().verbose ? CompilerStack() : ""));
  if (text) PyErr_SetObject(type, text.get());
}

void RaiseFromPending(PyObject* type, std::string_view prefix) {
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) return;
  Ref inner = bridge::TakeException();
  Raise(type, absl::StrCat(prefix, Py_TYPE(inner.get())->tp_name, ": ", bridge::Str(inner.get())));
  Ref error = bridge::TakeException();
  if (PyObject_SetAttrString(error.get(), "inner_exception", inner.get()) < 0) return;
  PyException_SetCause(error.get(), inner.release());
  PyErr_SetRaisedException(error.release());
}

void WrapUnexpectedError(std::string_view frame) {
  if (PyErr_ExceptionMatches(Errors().base) != 0 || PyErr_ExceptionMatches(Errors().recompile_limit) != 0) return;
  RaiseFromPending(Errors().internal, absl::StrCat("Compiling ", frame, " failed with "));
}

}  // namespace dynamo::runtime
