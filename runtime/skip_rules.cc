#include "runtime/skip_rules.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "bridge/python/ref.h"
#include "bridge/torch/torch.h"
#include "runtime/settings.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

struct Libraries {
  std::string standard;
  std::string torch;
  PyTypeObject* module_class = nullptr;
  PyTypeObject* optimizer_class = nullptr;
};

Libraries& TheLibraries() {
  static auto* const libraries = new Libraries;
  return *libraries;
}

std::string DirectoryOf(PyObject* file) {
  const std::string path = bridge::Str(file);
  return path.substr(0, path.rfind('/') + 1);
}

std::span<PyObject* const> ItemsOf(PyObject* sequence) {
  return {PySequence_Fast_ITEMS(sequence), static_cast<size_t>(Py_SIZE(sequence))};
}

bool IsNumpyValue(PyObject* value) {
  const std::string_view type = Py_TYPE(value)->tp_name;
  return CurrentSettings().tracing.trace_numpy && absl::StartsWith(type, "numpy.");
}

// Looks through containers, but only at so many objects that a call does not cost as much as its arguments are large.
class TensorSearch {
 public:
  bool Finds(PyObject* value, int depth = 0) {
    constexpr int kMaxDepth = 16;
    if (value == nullptr || depth > kMaxDepth || --budget_ < 0) return false;
    if (bridge::IsTensor(value) || IsTorchModule(value) || IsNumpyValue(value)) return true;
    if (PyCell_Check(value)) return Finds(PyCell_GET(value), depth + 1);
    if (PyTuple_Check(value) || PyList_Check(value)) {
      for (Py_ssize_t i = 0; i < Py_SIZE(value) && budget_ > 0; ++i) {
        if (Finds(ItemsOf(value)[i], depth + 1)) return true;
      }
    }
    PyObject* item = nullptr;
    for (Py_ssize_t at = 0; PyDict_Check(value) && budget_ > 0 && PyDict_Next(value, &at, nullptr, &item) != 0;) {
      if (Finds(item, depth + 1)) return true;
    }
    return false;
  }

 private:
  int budget_ = 1024;
};

bool HoldsTensor(PyObject* value) { return TensorSearch().Finds(value); }

bool IsTensorPackage(PyObject* value) {
  if (value == nullptr || !PyModule_Check(value)) return false;
  static PyObject* const key = bridge::Intern("__name__");
  PyObject* name = PyDict_GetItem(PyModule_GetDict(value), key);
  const std::string text = name != nullptr && PyUnicode_Check(name) ? bridge::Str(name) : "";
  const std::string_view package = std::string_view(text).substr(0, text.find('.'));
  return package == "torch" || (package == "numpy" && CurrentSettings().tracing.trace_numpy);
}

bool IsLibraryFile(std::string_view file, std::string_view name) {
  if (absl::ConsumePrefix(&file, TheLibraries().torch)) {
    return !absl::StartsWith(file, "nn/modules/") || file == "nn/modules/module.py" || name != "forward";
  }
  if (absl::ConsumePrefix(&file, TheLibraries().standard) && !absl::StartsWith(file, "site-packages/")) return true;
  return absl::StartsWith(file, "<frozen ") || absl::StrContains(file, "-packages/numpy/");
}

bool IsOutputClassFile(std::string_view file) {
  constexpr std::array kFiles = {"transformers/file_utils.py", "transformers/utils/generic.py",
                                 "diffusers/utils/outputs.py"};
  return std::ranges::any_of(kFiles, [file](const char* end) { return absl::EndsWith(file, end); });
}

bool IsNamedTupleConstructor(const PyCodeObject& code, std::string_view file) {
  return file == "<string>" && code.co_argcount > 0 &&
         bridge::Str(PyTuple_GET_ITEM(code.co_localsplusnames, 0)) == "_cls";
}

}  // namespace

bool LoadSkipRules() {
  const Ref standard = bridge::Import("functools", "__file__");
  const Ref torch = standard ? bridge::Import("torch", "__file__") : Ref();
  Ref module_class = torch ? bridge::Import("torch.nn", "Module") : Ref();
  Ref optimizer_class = module_class ? bridge::Import("torch.optim", "Optimizer") : Ref();
  if (!optimizer_class) return false;
  TheLibraries() = {DirectoryOf(standard.get()), DirectoryOf(torch.get()), bridge::AsType(module_class.release()),
                    bridge::AsType(optimizer_class.release())};
  return true;
}

bool IsOwnCode(PyCodeObject* code) {
  // A C++ program may never import the package.
  PyObject* package = PyDict_GetItemString(PyImport_GetModuleDict(), "cdynamo");
  PyObject* file = package != nullptr && PyModule_Check(package)
                       ? PyDict_GetItemString(PyModule_GetDict(package), "__file__")
                       : nullptr;
  return file != nullptr && absl::StartsWith(bridge::Str(code->co_filename), DirectoryOf(file));
}

const char* WhySkipped(PyCodeObject* code) {
  const std::string file = bridge::Str(code->co_filename);
  const std::string name = bridge::Str(code->co_name);
  if (name == "__setattr__" || name == "__getattr__" || name == "__getattribute__" || name == "__del__") {
    return "it is an attribute hook or a finalizer";
  }
  if (name == "__torch_dispatch__") return "it runs below the dispatcher";
  if (absl::StartsWith(file, "<eval_with_key>")) return "it is generated by FX";
  if (IsNamedTupleConstructor(*code, file)) return "it constructs a named tuple";
  if (name == "<genexpr>" && IsOutputClassFile(file)) return "it is part of a library's output class";
  return IsLibraryFile(file, name) || IsOwnCode(code) ? "its file is on the skip list" : nullptr;
}

const char* WhySkipped(PyObject* function, std::span<PyObject* const> arguments) {
  const auto* code = reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(function));
  if (code->co_argcount > 0 && PyUnicode_CompareWithASCIIString(code->co_name, "__init__") == 0) {
    if (bridge::IsTensor(arguments[0])) return "it initialises a tensor subclass";
    if (PyObject_TypeCheck(arguments[0], TheLibraries().optimizer_class) != 0) return "it initialises an optimizer";
  }
  const auto names_package = [function](PyObject* name) {
    return IsTensorPackage(PyDict_GetItem(PyFunction_GET_GLOBALS(function), name));
  };
  const bool may_use_tensors = std::ranges::any_of(arguments, HoldsTensor) ||
                               HoldsTensor(PyFunction_GET_CLOSURE(function)) ||
                               std::ranges::any_of(ItemsOf(code->co_names), names_package);
  return may_use_tensors ? nullptr : "it holds no tensor and names no tensor library";
}

bool IsTorchModule(PyObject* object) { return PyObject_TypeCheck(object, TheLibraries().module_class) != 0; }

}  // namespace dynamo::runtime
