#pragma once

#include "tracer/recording/recording.h"

namespace dynamo::runtime {

// Has the `backward` of each `autograd.Function` that the recording applies run as a compiled frame, when autograd
// calls it. Needs the GIL.
void CompileCustomBackwards(tracer::Recording& recording);

}  // namespace dynamo::runtime
