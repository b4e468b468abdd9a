// `cdynamo._C.guards`: the guards of a cache entry. Each function takes a handle of an EntryView first.
#include <array>

#include "absl/strings/str_cat.h"
#include "runtime/capture/entry_view.h"
#include "runtime/python/binding.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

PyCodeObject* CodeOf(const EntryView& view) { return reinterpret_cast<PyCodeObject*>(view.code.get()); }

PyObject* OrNone(const Ref& object) { return object ? object.get() : Py_None; }

PyObject* Check(PyObject* /*module*/, PyObject* arguments) {
  PyObject* handle = nullptr;
  PyObject* locals = nullptr;
  if (PyArg_ParseTuple(arguments, "OO!", &handle, &PyDict_Type, &locals) == 0) return nullptr;
  const std::shared_ptr<EntryView> view = Unbox<EntryView>(handle);
  const std::optional<bool> passes = view != nullptr ? PassesGuards(*view, locals) : std::nullopt;
  return passes ? PyBool_FromLong(static_cast<long>(*passes)) : nullptr;
}

PyObject* CodeParts(PyObject* /*module*/, PyObject* handle) {
  const std::shared_ptr<EntryView> view = Unbox<EntryView>(handle);
  return view != nullptr ? NewStringTuple(view->entry->guards.Describe()).release() : nullptr;
}

// A check that no single line relies on is put down to the function's first line.
PyObject* VerboseCodeParts(PyObject* /*module*/, PyObject* handle) {
  const std::shared_ptr<EntryView> view = Unbox<EntryView>(handle);
  if (view == nullptr) return nullptr;
  const std::vector<std::string> plain = view->entry->guards.Describe();
  std::vector<std::string> lines = view->entry->guards.DescribeWithOrigins();
  const PyCodeObject& code = *CodeOf(*view);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i] == plain[i])
      absl::StrAppend(&lines[i], "  # ", bridge::Str(code.co_filename), ":", code.co_firstlineno);
  }
  return NewStringTuple(lines).release();
}

PyObject* Names(PyObject* /*module*/, PyObject* handle) {
  const std::shared_ptr<EntryView> view = Unbox<EntryView>(handle);
  if (view == nullptr) return nullptr;
  const CodeState* state = CodeState::Of(CodeOf(*view));
  return state != nullptr ? NewStringTuple(ValueNames(*state, *view->site)).release() : PyErr_NoMemory();
}

PyObject* Scope(PyObject* /*module*/, PyObject* handle) {
  const std::shared_ptr<EntryView> view = Unbox<EntryView>(handle);
  return view != nullptr ? bridge::NewTuple({OrNone(FunctionOf(*view)), OrNone(GlobalsOf(*view->entry))}).release()
                         : nullptr;
}

PyObject* FailureHook(PyObject* /*module*/, PyObject* handle) {
  const std::shared_ptr<EntryView> view = Unbox<EntryView>(handle);
  return view != nullptr ? Py_NewRef(OrNone(view->entry->options.guard_failed)) : nullptr;
}

}  // namespace

bool AddGuards(PyObject* module) {
  static std::array<PyMethodDef, 7> functions = {{
      {"check", Check, METH_VARARGS, nullptr},
      {"code_parts", CodeParts, METH_O, nullptr},
      {"verbose_code_parts", VerboseCodeParts, METH_O, nullptr},
      {"names", Names, METH_O, nullptr},
      {"scope", Scope, METH_O, nullptr},
      {"failure_hook", FailureHook, METH_O, nullptr},
  }};
  return static_cast<bool>(AddSubmodule(module, "guards", functions.data()));
}

}  // namespace dynamo::runtime
