// The `main` of a `python_cc_test`: starts the toolchain's interpreter, then runs the tests with the GIL held.

#include <Python.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace {

// CPython's own allocator would hide the lives of its objects from AddressSanitizer.
void ChooseAllocator() {
#ifdef __SANITIZE_ADDRESS__
  PyPreConfig config;
  PyPreConfig_InitIsolatedConfig(&config);
  config.allocator = PYMEM_ALLOCATOR_MALLOC;
  if (const PyStatus status = Py_PreInitialize(&config); PyStatus_Exception(status)) Py_ExitStatusException(status);
#endif
}

void StartInterpreter() {
  ChooseAllocator();
  PyConfig config;
  PyConfig_InitIsolatedConfig(&config);
  // CPython finds its standard library and site packages from the executable's location.
  PyStatus status = PyConfig_SetBytesString(&config, &config.executable, DYNAMO_PYTHON_EXECUTABLE);
  config.write_bytecode = 0;
  config.buffered_stdio = 0;
  if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  if (PyStatus_Exception(status)) Py_ExitStatusException(status);
}

// Adds the directories that the build listed beside `program` to `sys.path`.
void ExtendImportPath(const std::filesystem::path& program) {
  std::ifstream list(program.string() + ".pythonpath");
  for (std::string line; std::getline(list, line);) {
    PyObject* directory = PyUnicode_DecodeFSDefault((program.parent_path() / line).c_str());
    PyList_Insert(PySys_GetObject("path"), 0, directory);
    Py_XDECREF(directory);
  }
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  StartInterpreter();
  ExtendImportPath(std::filesystem::absolute(argv[0]));
  return RUN_ALL_TESTS();
}
