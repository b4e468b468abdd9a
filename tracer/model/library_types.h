#pragma once

#include <Python.h>

#include <vector>

namespace dynamo::tracer {

// Classes that the object model must recognise and that have no C symbol. They live as long as the process.
struct LibraryTypes {
  PyTypeObject* dtype;
  PyTypeObject* layout;
  PyTypeObject* memory_format;
  PyTypeObject* device;
  PyTypeObject* size;
  PyTypeObject* finfo;
  PyTypeObject* iinfo;
  PyTypeObject* deque;
  PyTypeObject* defaultdict;
  PyTypeObject* simple_namespace;
  PyTypeObject* partial;
  PyTypeObject* lru_cache;
  PyTypeObject* union_type;
  PyTypeObject* pattern;
  PyTypeObject* match;
  PyTypeObject* method_wrapper;
  PyTypeObject* context_variable;
  PyTypeObject* exception_group;
  PyTypeObject* thread_local_type;
  PyTypeObject* attention_backend;
  destructor python_class_destructor;         // The `tp_dealloc` that tells a `class` statement's classes from C's.
  std::vector<PyTypeObject*> constant_types;  // Their instances are immutable, and are guarded by identity.
};

// Imports them. Returns false with an exception set if one is missing; Types() may be used only after a success.
bool LoadLibraryTypes();
const LibraryTypes& Types();

}  // namespace dynamo::tracer
