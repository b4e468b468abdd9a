#pragma once

#include <cstdint>

#include "tracer/recording/recording.h"

namespace dynamo::runtime {

enum class RegionCode : uint8_t { kAten, kNative };

// Compiles the regions of each compound call, and gives its operator the function that runs them. After this, such a
// call is made like any other. Calls that have a function keep it. Needs the GIL.
void LinkControlFlow(tracer::Recording& recording, RegionCode code);

}  // namespace dynamo::runtime
