// From a finished trace to a cache entry. Needs the GIL and no frame hook.
#pragma once

#include <Python.h>

#include <memory>
#include <span>

#include "runtime/cache.h"
#include "runtime/dynamo.h"
#include "tracer/trace.h"

namespace dynamo::runtime {

// Sets the exception for a capture whose outcome is kRefused.
void RaiseRefusal(const tracer::Capture& capture);

// Sets `is_weight` for the inputs of the capture's recording.
void MarkWeights(const tracer::Capture& capture, tracer::Recording& recording);

// Compiles with the options' backend, and changes no global or random state. The native backend needs no `examples`.
// Returns null with an exception set, which is BackendCompilerFailed unless the backend was interrupted.
std::unique_ptr<CompiledGraph> RunBackend(tracer::Recording recording, std::span<const bridge::Ref> examples,
                                          const CompileOptions& options);

// An entry that has all of `capture` but its graph, and that is in no cache yet. It moves the guards and the replay out
// of `capture`, whose recording must still be there. The example inputs need not be.
std::shared_ptr<CacheEntry> MakeEntry(CodeState& code, tracer::Capture& capture, const CompileOptions& options,
                                      callbacks::CompileId id);

}  // namespace dynamo::runtime
