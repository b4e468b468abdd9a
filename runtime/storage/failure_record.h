// A frame whose compilation failed, as plain data from which the failure can be reproduced. Errors are as in datum.h.
#pragma once

#include "runtime/cache.h"
#include "runtime/storage/datum.h"
#include "tracer/trace.h"

namespace dynamo::runtime::storage {

// The frame's function and values are in it as live objects.
Datum WriteFailure(const FrameAtSite& frame, const CompileOptions& options, const tracer::Capture& capture);

// Traces the frame again and compiles its graph with `backend`. Runs nothing, and caches nothing. Throws what fails.
void ReproduceFailure(const Datum& data, const bridge::Ref& backend);

}  // namespace dynamo::runtime::storage
