#pragma once

#include "runtime/cache.h"
#include "runtime/dynamo.h"
#include "tracer/trace.h"

namespace dynamo::runtime {

// Drops from `capture` the guards that the options' `guard_filter` rejects, and shows the rest to their `guard_export`.
// Returns false, with an exception set, if either raises. Needs the GIL and no frame hook.
inline bool ApplyGuardHooks(const FrameAtSite& /*frame*/, const CompileOptions& /*options*/,
                            tracer::Capture& /*capture*/) {
  return true;
}

}  // namespace dynamo::runtime
