#include "tracer/model/library_types.h"

#include "bridge/python/ref.h"

namespace dynamo::tracer {
namespace {

LibraryTypes library_types;

PyTypeObject* Load(const char* module, const char* name) {
  return PyErr_Occurred() != nullptr ? nullptr : bridge::AsType(bridge::Import(module, name).release());
}

}  // namespace

bool LoadLibraryTypes() {
  LibraryTypes& types = library_types;
  types = {.dtype = Load("torch", "dtype"),
           .layout = Load("torch", "layout"),
           .memory_format = Load("torch", "memory_format"),
           .device = Load("torch", "device"),
           .size = Load("torch", "Size"),
           .finfo = Load("torch", "finfo"),
           .iinfo = Load("torch", "iinfo"),
           .deque = Load("collections", "deque"),
           .defaultdict = Load("collections", "defaultdict"),
           .simple_namespace = Load("types", "SimpleNamespace"),
           .partial = Load("functools", "partial"),
           .lru_cache = Load("functools", "_lru_cache_wrapper"),
           .union_type = Load("types", "UnionType"),
           .pattern = Load("re", "Pattern"),
           .match = Load("re", "Match"),
           .method_wrapper = Load("types", "MethodWrapperType"),
           .context_variable = Load("contextvars", "ContextVar"),
           .exception_group = Load("builtins", "ExceptionGroup"),
           .thread_local_type = Load("threading", "local"),
           .attention_backend = Load("torch._C", "_SDPBackend")};
  if (const PyTypeObject* python_class = Load("abc", "ABC")) types.python_class_destructor = python_class->tp_dealloc;
  types.constant_types = {types.attention_backend,
                          types.lru_cache,
                          types.union_type,
                          types.pattern,
                          types.context_variable,
                          Load("_collections", "_tuplegetter"),
                          Load("_collections_abc", "_CallableGenericAlias"),
                          Load("typing", "TypeVar"),
                          Load("typing", "ParamSpec"),
                          Load("typing", "TypeVarTuple")};
  return PyErr_Occurred() == nullptr;
}

const LibraryTypes& Types() { return library_types; }

}  // namespace dynamo::tracer
