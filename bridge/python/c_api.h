// Python.h, with the names of CPython 3.12 on every supported version.
#pragma once

#include <Python.h>

static_assert(PY_MAJOR_VERSION == 3 && PY_MINOR_VERSION >= 11 && PY_MINOR_VERSION <= 14,
              "cdynamo needs CPython 3.11 to 3.14.");
#ifdef Py_GIL_DISABLED
#error "cdynamo needs a CPython that has the GIL."
#endif

#if PY_MINOR_VERSION == 11
#include <structmember.h>

#define Py_READONLY READONLY
#define Py_T_OBJECT_EX T_OBJECT_EX
#define Py_T_PYSSIZET T_PYSSIZET
#define _Py_T_OBJECT T_OBJECT
#define PyUnstable_Code_GetExtra _PyCode_GetExtra
#define PyUnstable_Code_NewWithPosOnlyArgs PyCode_NewWithPosOnlyArgs
#define PyUnstable_Code_SetExtra _PyCode_SetExtra
#define PyUnstable_Eval_RequestCodeExtraIndex _PyEval_RequestCodeExtraIndex

inline PyObject* PyErr_GetRaisedException() {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  if (type == nullptr) return nullptr;
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Py_DECREF(type);
  Py_XDECREF(traceback);
  return value;
}

inline void PyErr_SetRaisedException(PyObject* exception) {
  if (exception == nullptr) return PyErr_Clear();
  PyErr_Restore(Py_NewRef(Py_TYPE(exception)), exception, PyException_GetTraceback(exception));
}

inline PyObject* PyException_GetArgs(PyObject* exception) {
  return Py_NewRef(reinterpret_cast<PyBaseExceptionObject*>(exception)->args);
}

inline void PyException_SetArgs(PyObject* exception, PyObject* args) {
  Py_XSETREF(reinterpret_cast<PyBaseExceptionObject*>(exception)->args, Py_NewRef(args));
}

inline PyObject* PyType_GetDict(PyTypeObject* type) { return Py_XNewRef(type->tp_dict); }

inline int PyUnstable_Type_AssignVersionTag(PyTypeObject* type) {
  static PyObject* const any_name = PyUnicode_InternFromString("__doc__");
  _PyType_Lookup(type, any_name);
  return PyType_HasFeature(type, Py_TPFLAGS_VALID_VERSION_TAG);
}
#endif

namespace dynamo::bridge {

// The minor version of the CPython that this is built for, for the few places where the language itself differs.
inline constexpr int kPythonMinor = PY_MINOR_VERSION;

// What a weak reference refers to, borrowed, or None once that has died.
inline PyObject* Referent(PyObject* weak) {
  PyObject* object = reinterpret_cast<PyWeakReference*>(weak)->wr_object;
  return Py_REFCNT(object) > 0 ? object : Py_None;
}

}  // namespace dynamo::bridge
