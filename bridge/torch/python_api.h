// Conveniences for calling PyTorch's Python API.
#pragma once

#include <Python.h>

#include <cstdint>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "bridge/python/ref.h"

namespace dynamo::bridge {

using Integers = absl::InlinedVector<int64_t, 6>;

// The object at a dotted `path` under the torch module, or None if this PyTorch has none. It is never freed, and
// looking it up keeps the GIL, so it can initialise a function-local static.
PyObject* TorchAttr(std::string_view path);

// Between torch.dtype objects and the numbers of c10::ScalarType. Quantised and sub-byte types give -1 and null.
int ScalarTypeOf(PyObject* dtype);
PyObject* DtypeOf(int scalar_type);

Ref NewIntegerTuple(absl::Span<const int64_t> values);

// These turn a call's result into a C++ value. A null or ill-typed result clears the error and gives false, 0 or empty.
bool IsTrue(const Ref& result);
int64_t ToInteger(const Ref& result);
Integers ToIntegers(const Ref& result);

// Calls `callable` with keywords. `names` is a tuple that names the last of `args`.
Ref CallWithKeywords(PyObject* callable, std::initializer_list<PyObject*> args, PyObject* names);
// A tuple of interned names that is never freed. Keep it in a function-local static.
PyObject* KeywordNames(std::initializer_list<const char*> names);

// Sets the pending Python exception aside for its lifetime, and drops any that is raised meanwhile.
class ExceptionStash {
 public:
  ExceptionStash() : exception_(PyErr_GetRaisedException()) {}
  ~ExceptionStash() { PyErr_SetRaisedException(exception_); }
  ExceptionStash(const ExceptionStash&) = delete;
  ExceptionStash& operator=(const ExceptionStash&) = delete;

 private:
  PyObject* exception_;
};

// A `with` block over one of PyTorch's C++ guards: `ScopedGuard guard(TorchAttr("_C._InferenceMode"), {Py_True})`.
class ScopedGuard {
 public:
  explicit ScopedGuard(PyObject* guard_type, std::initializer_list<PyObject*> args = {});
  ~ScopedGuard();
  ScopedGuard(const ScopedGuard&) = delete;
  ScopedGuard& operator=(const ScopedGuard&) = delete;

 private:
  Ref guard_;
};

inline PyObject* PyBoolean(bool value) { return value ? Py_True : Py_False; }

}  // namespace dynamo::bridge
