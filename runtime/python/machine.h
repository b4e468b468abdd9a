// `cdynamo._C.machine`.
#pragma once

#include <Python.h>

namespace dynamo::runtime {

PyObject* DescribeMachine(PyObject* module, PyObject* with_cuda);

}  // namespace dynamo::runtime
