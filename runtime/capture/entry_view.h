// A cache entry as Python holds it. Needs the GIL.
#pragma once

#include <Python.h>

#include <memory>
#include <optional>

#include "bridge/python/ref.h"
#include "runtime/cache.h"

namespace dynamo::runtime {

// It stays valid after the entry has left the cache.
struct EntryView {
  bridge::Ref code;  // It keeps the site alive.
  Site* site = nullptr;
  std::shared_ptr<CacheEntry> entry;
};

// The function that was compiled. Null, with no error set, if it is gone.
bridge::Ref FunctionOf(const EntryView& view);

// Whether the guards pass on a frame whose variables are in the dict `locals`, under the names of ValueNames(). A free
// variable may be among them, and otherwise has its value in the function's closure. Empty, with an exception set, on
// failure.
std::optional<bool> PassesGuards(const EntryView& view, PyObject* locals);

}  // namespace dynamo::runtime
