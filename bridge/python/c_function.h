#pragma once

#include <Python.h>

namespace dynamo::bridge {

// A Python callable for `kFunction`, made once and never freed. With METH_VARARGS it gets a tuple of the arguments, and
// with METH_O the only one. Needs the GIL.
template <PyCFunction kFunction, int kConvention = METH_VARARGS>
PyObject* CFunction() {
  static PyMethodDef definition = {"cdynamo_internal", kFunction, kConvention, nullptr};
  static PyObject* const function = PyCFunction_New(&definition, nullptr);
  return function;
}

}  // namespace dynamo::bridge
