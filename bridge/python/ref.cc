#include "bridge/python/ref.h"

#include <algorithm>

namespace dynamo::bridge {
namespace {

void PostponeInterrupt() {
  if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) == 0) return;
  Py_AddPendingCall(
      [](void* /*unused*/) {
        PyErr_SetNone(PyExc_KeyboardInterrupt);
        return -1;
      },
      nullptr);
}

std::string Render(PyObject* object, PyObject* (*render)(PyObject*)) {
  if (object == nullptr) return "<null>";
  Ref pending = TakeException();
  const Ref text = Ref::Steal(render(object));
  Py_ssize_t size = 0;
  const char* utf8 = text ? PyUnicode_AsUTF8AndSize(text.get(), &size) : nullptr;
  std::string result = utf8 != nullptr ? std::string(utf8, size) : "<" + std::string(Py_TYPE(object)->tp_name) + ">";
  PostponeInterrupt();
  PyErr_SetRaisedException(pending.release());
  return result;
}

}  // namespace

Ref GetAttr(PyObject* object, const char* name) {
  return object == nullptr ? Ref() : Ref::Steal(PyObject_GetAttrString(object, name));
}

Ref Call(PyObject* callable, std::initializer_list<PyObject*> args) {
  if (callable == nullptr || std::ranges::count(args, nullptr) > 0) return {};
  return Ref::Steal(PyObject_Vectorcall(callable, args.begin(), args.size(), nullptr));
}

Ref CallMethod(PyObject* object, const char* name, std::initializer_list<PyObject*> args) {
  if (std::ranges::count(args, nullptr) > 0) return {};
  return Call(GetAttr(object, name).get(), args);
}

Ref NewTuple(std::span<PyObject* const> items) {
  if (std::ranges::count(items, nullptr) > 0) return {};
  Ref tuple = Ref::Steal(PyTuple_New(std::ssize(items)));
  for (Py_ssize_t i = 0; tuple && i < std::ssize(items); ++i) PyTuple_SET_ITEM(tuple.get(), i, Py_NewRef(items[i]));
  return tuple;
}

Ref NewTuple(std::span<const Ref> items) {
  if (!std::ranges::all_of(items, [](const Ref& item) { return static_cast<bool>(item); })) return {};
  Ref tuple = Ref::Steal(PyTuple_New(std::ssize(items)));
  for (Py_ssize_t i = 0; tuple && i < std::ssize(items); ++i) {
    PyTuple_SET_ITEM(tuple.get(), i, Py_NewRef(items[i].get()));
  }
  return tuple;
}

Ref Import(const char* module, std::string_view path) {
  Ref object = Ref::Steal(PyImport_ImportModule(module));
  while (object && !path.empty()) {
    const size_t dot = std::min(path.find('.'), path.size());
    object = GetAttr(object.get(), std::string(path.substr(0, dot)).c_str());
    path.remove_prefix(std::min(dot + 1, path.size()));
  }
  return object;
}

Ref NewString(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is passed too.
  return Ref::Steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

Ref NewInt(long long value) { return Ref::Steal(PyLong_FromLongLong(value)); }

PyObject* Intern(const char* text) { return PyUnicode_InternFromString(text); }

std::string Str(PyObject* object) { return Render(object, PyObject_Str); }

std::string Repr(PyObject* object) { return Render(object, PyObject_Repr); }

Ref TakeException() { return Ref::Steal(PyErr_GetRaisedException()); }

void DropException() {
  PostponeInterrupt();
  PyErr_Clear();
}

std::string TakeExceptionText() {
  PostponeInterrupt();
  const Ref exception = TakeException();
  if (!exception) return "no exception was set";
  return std::string(Py_TYPE(exception.get())->tp_name) + ": " + Str(exception.get());
}

}  // namespace dynamo::bridge
