#include "runtime/skip_rules.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "bridge/python/ref.h"
#include "bridge/torch/torch.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

constexpr int kMaxContainerDepth = 4;

struct Libraries {
  std::string standard;
  std::string torch;
  PyTypeObject* module_class = nullptr;
};

Libraries& TheLibraries() {
  static auto* const libraries = new Libraries;
  return *libraries;
}

std::string DirectoryOf(const Ref& file) {
  const std::string path = bridge::Str(file.get());
  return path.substr(0, path.rfind('/') + 1);
}

std::span<PyObject* const> ItemsOf(PyObject* sequence) {
  return {PySequence_Fast_ITEMS(sequence), static_cast<size_t>(Py_SIZE(sequence))};
}

bool HoldsTensor(PyObject* value, int depth) {
  if (value == nullptr || depth > kMaxContainerDepth) return false;
  if (bridge::IsTensor(value) || IsTorchModule(value)) return true;
  if (PyCell_Check(value)) return HoldsTensor(PyCell_GET(value), depth + 1);
  // A container is judged by its first items, so that a call does not cost as much as its arguments are long.
  constexpr Py_ssize_t kItemsSeen = 32;
  if (PyTuple_Check(value) || PyList_Check(value)) {
    return std::ranges::any_of(ItemsOf(value).first(std::min(Py_SIZE(value), kItemsSeen)),
                               [depth](PyObject* item) { return HoldsTensor(item, depth + 1); });
  }
  PyObject* item = nullptr;
  for (Py_ssize_t at = 0; PyDict_Check(value) && at < kItemsSeen && PyDict_Next(value, &at, nullptr, &item) != 0;) {
    if (HoldsTensor(item, depth + 1)) return true;
  }
  return false;
}

bool IsTorchPackage(PyObject* value) {
  if (value == nullptr || !PyModule_Check(value)) return false;
  static PyObject* const key = bridge::Intern("__name__");
  PyObject* name = PyDict_GetItem(PyModule_GetDict(value), key);
  const std::string text = name != nullptr && PyUnicode_Check(name) ? bridge::Str(name) : "";
  return text == "torch" || absl::StartsWith(text, "torch.");
}

}  // namespace

bool LoadSkipRules() {
  const Ref standard = bridge::Import("functools", "__file__");
  const Ref torch = standard ? bridge::Import("torch", "__file__") : Ref();
  Ref module_class = torch ? bridge::Import("torch.nn", "Module") : Ref();
  if (!module_class) return false;
  TheLibraries() = {DirectoryOf(standard), DirectoryOf(torch), bridge::AsType(module_class.release())};
  return true;
}

bool IsLibraryCode(PyCodeObject* code) {
  const std::string file = bridge::Str(code->co_filename);
  const std::string name = bridge::Str(code->co_name);
  if (name == "__setattr__" || name == "__getattr__" || name == "__getattribute__" || name == "__del__") return true;
  std::string_view rest = file;
  if (absl::ConsumePrefix(&rest, TheLibraries().torch)) {
    return !absl::StartsWith(rest, "nn/modules/") || rest == "nn/modules/module.py" || name != "forward";
  }
  if (absl::ConsumePrefix(&rest, TheLibraries().standard) && !absl::StartsWith(rest, "site-packages/")) return true;
  return absl::StartsWith(file, "<frozen ") || absl::StartsWith(file, "<eval_with_key>") ||
         absl::StrContains(file, "-packages/numpy/") || absl::EndsWith(file, "/cdynamo/eval_frame.py");
}

bool MayUseTensors(PyObject* function, std::span<PyObject* const> arguments) {
  if (std::ranges::any_of(arguments, [](PyObject* value) { return HoldsTensor(value, 0); }) ||
      HoldsTensor(PyFunction_GET_CLOSURE(function), 0)) {
    return true;
  }
  const auto* code = reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(function));
  return std::ranges::any_of(ItemsOf(code->co_names), [function](PyObject* name) {
    return IsTorchPackage(PyDict_GetItem(PyFunction_GET_GLOBALS(function), name));
  });
}

bool IsTorchModule(PyObject* object) { return PyObject_TypeCheck(object, TheLibraries().module_class) != 0; }

}  // namespace dynamo::runtime
