// Lets a Python callable decide how frames run, in the compiler's place. Needs the GIL.
#pragma once

#include <Python.h>

#include <memory>
#include <optional>

#include "bridge/python/ref.h"
#include "runtime/cache.h"

namespace dynamo::runtime {

// Asks `callback` about a frame that missed. It gets the site's most recent entry, or null, and returns an object with
// the attributes `code` and `guard_manager`, or None to have that code skipped.
using FrameAsker = bridge::Ref (*)(PyObject* callback, const FrameAtSite& frame,
                                   const std::shared_ptr<CacheEntry>& entry);

// Sets the calling thread's callback, and returns the previous one. None is off, False uses the cache and never
// compiles, and a compiled callable compiles as it does itself. Anything else is given to `ask`.
bridge::Ref SetFrameCallback(PyObject* callback, FrameAsker ask);

// Whether the guard of an entry that a callback made passes. `index` is the entry's position. Empty, with an exception
// set, if the guard raises.
std::optional<bool> PassesForeignGuard(const FrameAtSite& frame, const CacheEntry& entry, size_t index);

// A dict of the frame's arguments and free variables.
bridge::Ref LocalsOf(const FrameAtSite& frame);

}  // namespace dynamo::runtime
