#pragma once

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// Traces `frame` from `frame.next` until it returns or yields, and gives that value. If `throwing`, starts by raising
// the pending exception at `frame.index`. At the tracer's `cut` the compiled frame stays kRunning, and gives None.
Ref Run(Tracer& t, Frame& frame, bool throwing = false);

}  // namespace dynamo::tracer
