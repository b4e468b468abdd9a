// Code objects that stand for cache entries. A cache hit needs none, so one is made only for whoever asks: a bytecode
// hook, a log or a listing of the cache. It is real code: run with the function's globals and closure, it does what the
// entry does, and what the original does if the entry's guards fail or the entry is gone. Needs the GIL.
#pragma once

#include <Python.h>

#include <memory>

#include "bridge/python/ref.h"
#include "runtime/cache.h"

namespace dynamo::runtime {

// What CPython would run from `site`: the code itself at its start, and otherwise a continuation. Null, with an
// exception set, in the middle of a generator, which has none.
bridge::Ref OriginalCodeAt(CodeState& code, Site& site);

// The code of `entry`, which has the parameters, cells and free variables of OriginalCodeAt().
bridge::Ref CodeOfEntry(CodeState& code, Site& site, const std::shared_ptr<CacheEntry>& entry);

// Shows the entry's code to each bytecode hook, and makes the entry run their replacement, if any. Returns false, with
// an exception set, if one raises or returns code that cannot run in the frame's place.
bool RunBytecodeHooks(CodeState& code, Site& site, const std::shared_ptr<CacheEntry>& entry);

// Whether the frame of `function`, a stand-in made for another code object, is about to start. It must not be compiled.
bool IsStandIn(PyObject* function);

// Runs `replacement` in the place of the frame. At a site other than the start, `state` is the list of its values.
bridge::Ref RunReplacement(const FrameAtSite& frame, PyObject* replacement, PyObject* state);

}  // namespace dynamo::runtime
