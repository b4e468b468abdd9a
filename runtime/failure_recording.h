// When replay records are made. These do nothing unless `replay_record_enabled` is set. They need the GIL, and leave
// the pending exception, if any, pending.
#pragma once

#include "runtime/cache.h"
#include "tracer/trace.h"

namespace dynamo::runtime {

// Records the frame whose compilation has raised the pending exception.
void RecordFailure(const FrameAtSite& frame, const CompileOptions& options, const tracer::Capture& capture);

// Records the frame if an op rejected its inputs in `capture`. That compilation succeeds, and eager raises later.
void RecordIfRejected(const FrameAtSite& frame, const CompileOptions& options, const tracer::Capture& capture);

// Call it when a compiled callable ends. Its exception, if any, gets the file name from RecordIfRejected().
void ClaimRejectionRecord();

}  // namespace dynamo::runtime
