// What the files of the extension module share. Needs the GIL.
#pragma once

#include <Python.h>

#include <memory>
#include <span>
#include <string>
#include <typeinfo>

#include "bridge/python/ref.h"

namespace dynamo::runtime {

// Adds `cdynamo._C.<name>` with `functions`, which must live forever and end with an empty row. Returns the submodule.
bridge::Ref AddSubmodule(PyObject* module, const char* name, PyMethodDef* functions);

// An opaque Python object that shares ownership of `value`. The classes of the package hold such handles.
template <typename T>
bridge::Ref Box(std::shared_ptr<T> value) {
  auto held = std::make_unique<std::shared_ptr<T>>(std::move(value));
  bridge::Ref capsule = bridge::Ref::Steal(PyCapsule_New(held.get(), typeid(T).name(), [](PyObject* self) {
    delete static_cast<std::shared_ptr<T>*>(PyCapsule_GetPointer(self, typeid(T).name()));
  }));
  if (capsule) held.release();  // NOLINT(bugprone-unused-return-value): the capsule owns it.
  return capsule;
}

// Null, with an exception set, if `handle` holds no T.
template <typename T>
std::shared_ptr<T> Unbox(PyObject* handle) {
  const void* held = PyCapsule_GetPointer(handle, typeid(T).name());
  return held != nullptr ? *static_cast<const std::shared_ptr<T>*>(held) : nullptr;
}

// Null for None.
inline bridge::Ref OrNull(PyObject* optional) {
  return optional == Py_None ? bridge::Ref() : bridge::Ref::Borrow(optional);
}

bridge::Ref NewStringTuple(std::span<const std::string> strings);

// One for each submodule. Each returns false with an exception set on failure.
bool AddCapture(PyObject* module);
bool AddDirectives(PyObject* module);
bool AddEntries(PyObject* module);
bool AddFrames(PyObject* module);
bool AddGuards(PyObject* module);
bool AddReports(PyObject* module);
bool AddStorage(PyObject* module);

}  // namespace dynamo::runtime
