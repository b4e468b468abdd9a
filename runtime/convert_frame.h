#pragma once

#include <Python.h>

#include <memory>

#include "runtime/cache.h"

namespace dynamo::runtime {

// Traces the frame, compiles its graph and adds the entry to the site, unless it is good for this call only. Returns
// null if the recompile limit has been reached, or with a Python exception set. The caller holds the CompileLock and
// has switched the frame hook off.
std::shared_ptr<CacheEntry> ConvertFrame(const FrameAtSite& frame, const CompileOptions& options);

// Traces the frame as above, but that is no compilation: the entry is in no cache, its graph runs through ATen, and
// only the site's history of numbers remains. Returns null if the trace is refused, or with an exception set.
std::shared_ptr<CacheEntry> RehearseFrame(const FrameAtSite& frame, const CompileOptions& options);

}  // namespace dynamo::runtime
