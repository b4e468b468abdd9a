#pragma once

#include <Python.h>

#include <span>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// Replaces each tensor among `values` that the graph computes with a real one, by running the ops recorded so far on
// this call's inputs. Leaves those and the random state as they were. This ends the recording, so the attempt must
// stop.
Done PreviewTensors(Tracer& t, std::span<Ref* const> values);

}  // namespace dynamo::tracer
