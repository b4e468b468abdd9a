#include "tracer/conditions.h"

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "bridge/torch/python_api.h"
#include "tracer/state/value.h"

namespace dynamo::tracer {
namespace {

constexpr const char* kModes = "modes";
constexpr const char* kWarningMayRaise = "warning_may_raise";
constexpr const char* kNotSubclass = "not_subclass";
constexpr const char* kNoHandledException = "no_handled_exception";
constexpr const char* kImportFails = "import_fails";

// Changes whenever a class is registered with any abstract base class.
long long RegistrationCount() {
  static PyObject* const token = bridge::Import("abc", "get_cache_token").release();
  const Ref count = bridge::Call(token);
  return count ? PyLong_AsLongLong(count.get()) : -1;
}

}  // namespace

void ExpectModes(guards::GuardSet& guards, const bridge::Modes& modes) {
  guards.Expect("PyTorch's modes are unchanged",
                {.holds = [modes] { return bridge::Modes::Current() == modes; },
                 .explain = [modes] { return modes.Describe(bridge::Modes::Current()); },
                 .kind = kModes,
                 .arguments = bridge::NewTuple({modes.ToDict().get()})});
}

void ExpectCudaModes(guards::GuardSet& guards, const bridge::CudaModes& modes) {
  guards.Expect("PyTorch's CUDA settings are unchanged",
                {.holds = [modes] { return bridge::CudaModes::Current() == modes; },
                 .explain = [modes] { return modes.Describe(bridge::CudaModes::Current()); }});
}

bool WarningMayRaise(PyObject* category) {
  static PyObject* const module = bridge::Import("warnings").release();
  PyObject* filters = PyDict_GetItem(PyModule_GetDict(module), CD_NAME("filters"));
  return filters == nullptr || !PyList_Check(filters) ||
         std::ranges::any_of(ItemsOf(filters), [category](PyObject* filter) {
           if (!PyTuple_Check(filter) || Py_SIZE(filter) != 5 || !PyType_Check(ItemsOf(filter)[2])) return true;
           return PyUnicode_Check(ItemsOf(filter)[0]) &&
                  PyUnicode_CompareWithASCIIString(ItemsOf(filter)[0], "error") == 0 &&
                  PyType_IsSubtype(bridge::AsType(category), bridge::AsType(ItemsOf(filter)[2])) != 0;
         });
}

void ExpectWarningMayRaise(guards::GuardSet& guards, PyObject* category, bool raises) {
  const std::string name = bridge::AsType(category)->tp_name;
  guards.Expect(name + (raises ? " may be an error" : " is not an error"),
                {.holds = [category = Own(category), raises] { return WarningMayRaise(category.get()) == raises; },
                 .explain = [name] { return "the warning filters for " + name + " changed"; },
                 .kind = kWarningMayRaise,
                 .arguments = bridge::NewTuple({category, bridge::PyBoolean(raises)})});
}

void ExpectNotSubclass(guards::GuardSet& guards, PyObject* derived, PyObject* base) {
  static PyObject* const check = bridge::Import("_abc", "_abc_subclasscheck").release();
  const auto still_unrelated = [derived = Own(derived), base = Own(base), seen = std::optional<long long>()]() mutable {
    const long long now = RegistrationCount();
    if (now != seen && bridge::Call(check, {base.get(), derived.get()}).get() == Py_False) seen = now;
    bridge::DropException();
    return now == seen;
  };
  const std::string names = absl::StrCat(bridge::AsType(derived)->tp_name, ", ", bridge::AsType(base)->tp_name);
  guards.Expect(absl::StrCat("not issubclass(", names, ")"),
                {.holds = still_unrelated,
                 .explain = [names] { return absl::StrCat("issubclass(", names, ") has become true"); },
                 .kind = kNotSubclass,
                 .arguments = bridge::NewTuple({derived, base})});
}

void ExpectNoHandledException(guards::GuardSet& guards) {
  guards.Expect("no exception is being handled",
                {.holds = [] { return !Ref::Steal(PyErr_GetHandledException()); },
                 .explain = [] { return std::string("an exception is being handled"); },
                 .kind = kNoHandledException,
                 .arguments = Ref::Steal(PyTuple_New(0))});
}

void ExpectImportFails(guards::GuardSet& guards, PyObject* importer, PyObject* arguments, std::string_view message) {
  const auto still_fails = [importer = Own(importer), arguments = Own(arguments)] {
    const bool fails = !Ref::Steal(PyObject_Call(importer.get(), arguments.get(), nullptr)) &&
                       PyErr_ExceptionMatches(PyExc_ImportError) != 0;
    bridge::DropException();
    return fails;
  };
  guards.Expect(absl::StrCat("an import fails: ", message),
                {.holds = still_fails,
                 .explain = [text = std::string(message)] { return "it is no longer true that " + text; },
                 .kind = kImportFails,
                 .arguments = bridge::NewTuple({importer, arguments, bridge::NewString(message).get()})});
}

bool ExpectCondition(guards::GuardSet& guards, std::string_view kind, PyObject* arguments) {
  PyObject* first = nullptr;
  PyObject* second = nullptr;
  if (kind == kModes) {
    if (PyArg_ParseTuple(arguments, "O!", &PyDict_Type, &first) == 0) return false;
    const std::optional<bridge::Modes> modes = bridge::Modes::FromDict(first);
    if (!modes) return false;
    ExpectModes(guards, *modes);
  } else if (kind == kWarningMayRaise) {
    if (PyArg_ParseTuple(arguments, "O!O!", &PyType_Type, &first, &PyBool_Type, &second) == 0) return false;
    ExpectWarningMayRaise(guards, first, second == Py_True);
  } else if (kind == kNotSubclass) {
    if (PyArg_ParseTuple(arguments, "O!O!", &PyType_Type, &first, &PyType_Type, &second) == 0) return false;
    ExpectNotSubclass(guards, first, second);
  } else if (kind == kNoHandledException) {
    ExpectNoHandledException(guards);
  } else if (kind == kImportFails) {
    const char* message = nullptr;
    if (PyArg_ParseTuple(arguments, "OO!s", &first, &PyTuple_Type, &second, &message) == 0) return false;
    ExpectImportFails(guards, first, second, message);
  } else {
    PyErr_Format(PyExc_ValueError, "unknown kind of condition: %s", std::string(kind).c_str());
    return false;
  }
  return true;
}

}  // namespace dynamo::tracer
