#pragma once

#include "runtime/cache.h"
#include "runtime/dynamo.h"
#include "tracer/trace.h"

namespace dynamo::runtime {

// Drops from `capture` the guards that the options' `guard_filter` rejects, and shows the rest to their `guard_export`.
// Each is called with a list from DescribeGuards(). The filter returns one truth value per item, and is not called for
// a frame that runs eagerly; the export is called only if there is a graph with an op in it. The capture must still
// have its recording. Returns false, with an exception set, if either raises. Needs the GIL and no frame hook.
bool ApplyGuardHooks(const FrameAtSite& frame, const CompileOptions& options, tracer::Capture& capture);

}  // namespace dynamo::runtime
