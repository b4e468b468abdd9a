#pragma once

#include <Python.h>

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "bridge/python/ref.h"

namespace dynamo::bridge {

// A Python callable for `kFunction`, made once and never freed. With METH_VARARGS it gets a tuple of the arguments, and
// with METH_O the only one. Needs the GIL. Compiled code that holds it cannot be stored in a file: give it a name.
template <PyCFunction kFunction, int kConvention = METH_VARARGS>
PyObject* CFunction() {
  static PyMethodDef definition = {"cdynamo_internal", kFunction, kConvention, nullptr};
  static PyObject* const function = PyCFunction_New(&definition, nullptr);
  return function;
}

// A string literal as a template argument.
template <size_t kSize>
struct FunctionName {
  constexpr FunctionName(const char (&literal)[kSize]) {  // NOLINT(google-explicit-constructor)
    std::copy_n(literal, kSize, text);
  }
  char text[kSize] = {};
};

// A C function that any process can find by name from the moment this library is loaded. Stored files refer to it by
// that name, so neither the name nor the meaning of the arguments may ever change.
class NamedFunction {
 public:
  NamedFunction(const char* name, PyCFunction function, int convention) noexcept;
  NamedFunction(const NamedFunction&) = delete;
  NamedFunction& operator=(const NamedFunction&) = delete;

  // Null if there is none of that name, or if `callable` did not come from one. These set no Python error.
  static NamedFunction* Find(std::string_view name);
  static NamedFunction* Of(PyObject* callable);

  const char* name() const { return definition_.ml_name; }
  // The callable, which is made once and never freed. Needs the GIL.
  PyObject* Callable();
  // A new callable that passes `state` as the function's first parameter. Needs the GIL.
  Ref Bind(PyObject* state);

 private:
  PyMethodDef definition_;
  PyObject* callable_ = nullptr;
  NamedFunction* next_;
};

template <FunctionName kName, PyCFunction kFunction, int kConvention = METH_VARARGS>
inline NamedFunction named_function(kName.text, kFunction, kConvention);

// As above, for a function that may end up in guards, a replay or a graph: `CFunction<"peek", Peek>()`.
template <FunctionName kName, PyCFunction kFunction, int kConvention = METH_VARARGS>
PyObject* CFunction() {
  return named_function<kName, kFunction, kConvention>.Callable();
}

}  // namespace dynamo::bridge
