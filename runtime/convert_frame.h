#pragma once

#include <Python.h>

#include <memory>
#include <span>

#include "runtime/cache.h"

namespace dynamo::runtime {

// A frame at a site: its arguments at the start, and otherwise its state. All is borrowed.
struct FrameAtSite {
  CodeState& code;
  Site& site;
  PyObject* function;
  std::span<PyObject* const> values;
};

// Traces the frame, compiles its graph and adds the entry to the site, unless it is good for this call only. Returns
// null if the recompile limit has been reached, or with a Python exception set. The caller holds the CompileLock and
// has switched the frame hook off.
std::shared_ptr<CacheEntry> ConvertFrame(const FrameAtSite& frame, const CompileOptions& options);

}  // namespace dynamo::runtime
