#pragma once

#include <memory>

#include "callbacks/compile_id.h"
#include "tracer/trace_observer.h"

namespace dynamo::runtime {

// Logs each line of a trace as `trace_source` and each instruction as `trace_bytecode`. Null if neither is enabled.
std::unique_ptr<tracer::TraceObserver> NewTraceLogger(const callbacks::CompileId& id);

}  // namespace dynamo::runtime
