// Module functions that report on the graphs in the cache, for tests and benchmarks.
#pragma once

#include <Python.h>

namespace dynamo::runtime {

PyObject* GraphSummaries(PyObject* module, PyObject* unused);
PyObject* TakeGraphReports(PyObject* module, PyObject* unused);
PyObject* SetProfilingOfNewCode(PyObject* module, PyObject* enabled);
PyObject* StartProfile(PyObject* module, PyObject* unused);
PyObject* TakeProfile(PyObject* module, PyObject* unused);

}  // namespace dynamo::runtime
