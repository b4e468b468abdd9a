#pragma once

#include "graph/size_context.h"
#include "tracer/recording/recording.h"

namespace dynamo::tracer {

// Rewrites a finished recording in as few symbols as the conditions of `context` allow, numbered from 0 and with the
// ranges that those leave, and lists them in it.
void SettleSymbols(Recording& recording, const graph::SizeContext& context);

}  // namespace dynamo::tracer
