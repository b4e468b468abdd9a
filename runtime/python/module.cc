// The extension module `cdynamo._C`. Its interface is in cdynamo/_C/.
#include <Python.h>

#include <array>

#include "runtime/dynamo.h"
#include "runtime/errors.h"
#include "runtime/python/binding.h"
#include "runtime/python/callback_handler.h"
#include "runtime/python/graphs.h"
#include "runtime/python/machine.h"
#include "runtime/version.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

PyObject* ResetAll(PyObject* /*module*/, PyObject* /*unused*/) {
  Reset();
  Py_RETURN_NONE;
}

bool AddErrors(PyObject* module) {
  const ErrorTypes& errors = Errors();
  for (PyObject* type : {errors.base, errors.unsupported, errors.backend_failed, errors.invalid_backend,
                         errors.uncaptured_higher_order_op, errors.recompile_limit, errors.user_error,
                         errors.torch_runtime_error, errors.recompile, errors.package, errors.internal,
                         errors.verification, errors.forbidden_call, errors.constraint_violation}) {
    if (type == nullptr || PyModule_AddType(module, bridge::AsType(type)) < 0) return false;
  }
  return true;
}

Ref NewModule() {
  if (Py_Version >> 16 != PY_VERSION_HEX >> 16) {
    PyErr_Format(PyExc_ImportError, "it was built for CPython 3.%d", bridge::kPythonMinor);
    return {};
  }
  static std::array<PyMethodDef, 8> functions = {{
      {"reset", ResetAll, METH_NOARGS, nullptr},
      {"graph_summaries", GraphSummaries, METH_NOARGS, nullptr},
      {"start_profile", StartProfile, METH_NOARGS, nullptr},
      {"take_profile", TakeProfile, METH_NOARGS, nullptr},
      {"take_graph_reports", TakeGraphReports, METH_NOARGS, nullptr},
      {"profile_new_code", SetProfilingOfNewCode, METH_O, nullptr},
      {"machine", DescribeMachine, METH_O, nullptr},
  }};
  static PyModuleDef definition = {
      .m_base = PyModuleDef_HEAD_INIT, .m_name = "cdynamo._C", .m_size = -1, .m_methods = functions.data()};
  Ref module = Ref::Steal(PyModule_Create(&definition));
  const bool complete = module && AddErrors(module.get()) && AddCallbackHandler(module.get()) &&
                        AddCapture(module.get()) && AddDirectives(module.get()) && AddEntries(module.get()) &&
                        AddFrames(module.get()) && AddGuards(module.get()) && AddReports(module.get()) &&
                        AddStorage(module.get()) &&
                        PyModule_AddStringConstant(module.get(), "version", std::string(kVersion).c_str()) == 0;
  return complete ? module : Ref();
}

}  // namespace
}  // namespace dynamo::runtime

PyMODINIT_FUNC PyInit__C() { return dynamo::runtime::NewModule().release(); }  // NOLINT(bugprone-reserved-identifier)
