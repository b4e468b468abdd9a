// The extension module `cdynamo._C`. Its interface is in cdynamo/_C.pyi.
#include <Python.h>

#include <array>

#include "runtime/dynamo.h"
#include "runtime/errors.h"
#include "runtime/python/callback_handler.h"
#include "runtime/python/graphs.h"
#include "runtime/version.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

Ref OrNull(PyObject* optional) { return optional == Py_None ? Ref() : Ref::Borrow(optional); }

PyObject* CompileCallable(PyObject* /*module*/, PyObject* arguments) {
  PyObject* callable = nullptr;
  int fullgraph = 0;
  PyObject* backend = nullptr;
  PyObject* keywords = nullptr;
  if (PyArg_ParseTuple(arguments, "OpOO!", &callable, &fullgraph, &backend, &PyDict_Type, &keywords) == 0)
    return nullptr;
  return Compile(callable, {.fullgraph = fullgraph != 0,
                            .backend = OrNull(backend),
                            .backend_keywords = PyDict_GET_SIZE(keywords) > 0 ? Ref::Borrow(keywords) : Ref()})
      .release();
}

PyObject* ResetAll(PyObject* /*module*/, PyObject* /*unused*/) {
  Reset();
  Py_RETURN_NONE;
}

bool AddErrors(PyObject* module) {
  const ErrorTypes& errors = Errors();
  for (PyObject* type : {errors.base, errors.unsupported, errors.backend_failed, errors.invalid_backend,
                         errors.uncaptured_higher_order_op, errors.recompile_limit}) {
    if (type == nullptr || PyModule_AddType(module, bridge::AsType(type)) < 0) return false;
  }
  return true;
}

Ref NewModule() {
  static std::array<PyMethodDef, 6> functions = {{
      {"compile", CompileCallable, METH_VARARGS, nullptr},
      {"reset", ResetAll, METH_NOARGS, nullptr},
      {"graph_summaries", GraphSummaries, METH_NOARGS, nullptr},
      {"start_profile", StartProfile, METH_NOARGS, nullptr},
      {"take_profile", TakeProfile, METH_NOARGS, nullptr},
  }};
  static PyModuleDef definition = {
      .m_base = PyModuleDef_HEAD_INIT, .m_name = "cdynamo._C", .m_size = -1, .m_methods = functions.data()};
  Ref module = Ref::Steal(PyModule_Create(&definition));
  const bool complete = module && AddErrors(module.get()) && AddCallbackHandler(module.get()) &&
                        PyModule_AddStringConstant(module.get(), "version", std::string(kVersion).c_str()) == 0;
  return complete ? module : Ref();
}

}  // namespace
}  // namespace dynamo::runtime

PyMODINIT_FUNC PyInit__C() { return dynamo::runtime::NewModule().release(); }  // NOLINT(bugprone-reserved-identifier)
