// An extension module that uses each native dependency, for the tests of the build rules.

#include <Python.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Target.h>
#include <oneapi/tbb/parallel_for.h>

#include <atomic>

#include "absl/strings/str_cat.h"

namespace {

PyObject* Describe(PyObject* /*module*/, PyObject* /*unused*/) {
  LLVMInitializeNativeTarget();
  LLVMOrcLLJITRef jit = nullptr;
  if (LLVMOrcCreateLLJIT(&jit, nullptr) != nullptr) return PyErr_Format(PyExc_RuntimeError, "no JIT for this host");
  std::atomic<int> sum = 0;
  tbb::parallel_for(0, 10, [&](int i) { sum += i; });
  PyObject* text = PyUnicode_FromString(absl::StrCat(sum.load(), " on ", LLVMOrcLLJITGetTripleString(jit)).c_str());
  LLVMConsumeError(LLVMOrcDisposeLLJIT(jit));
  return text;
}

PyMethodDef methods[] = {{"describe", Describe, METH_NOARGS, nullptr}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sample_extension", nullptr, -1, methods};

}  // namespace

PyMODINIT_FUNC PyInit_sample_extension() { return PyModule_Create(&definition); }
