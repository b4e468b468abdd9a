// The Python module `oracle.programs._generator`.

#include <Python.h>
#include <rapidcheck.h>

#include <array>
#include <cstdint>

#include "oracle/campaign/case_tree.h"
#include "oracle/programs/arbitrary.h"

namespace dynamo::oracle::programs {
namespace {

PyObject* Generate(PyObject* /*module*/, PyObject* number) {
  const std::uint64_t seed = PyLong_AsUnsignedLongLongMask(number);
  if (PyErr_Occurred() != nullptr) return nullptr;
  return NewCase(ArbitraryProgramTest()(rc::Random(seed), rc::kNominalSize));
}

}  // namespace
}  // namespace dynamo::oracle::programs

PyMODINIT_FUNC PyInit__generator() {  // NOLINT(bugprone-reserved-identifier)
  static std::array<PyMethodDef, 2> methods = {
      {{"generate", &dynamo::oracle::programs::Generate, METH_O, nullptr}, {}}};
  static PyModuleDef module = {.m_base = PyModuleDef_HEAD_INIT, .m_name = "_generator", .m_methods = methods.data()};
  return PyModule_Create(&module);
}
