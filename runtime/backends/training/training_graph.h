// Compiling a recording that needs gradients. Everything here needs the GIL.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/backends/compiled_graph.h"
#include "runtime/backends/interpreter.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

struct CompiledPieces {
  std::vector<Stretch> stretches;  // For an Interpreter of the recording.
  std::string first_refusal;       // Why one has no graph although it might have had. Empty if none is so.
};

// The recording's control flow is linked. See CompileNative() for `bucket_bytes`.
CompiledPieces CompilePieces(const tracer::Recording& recording, int64_t bucket_bytes = 0);
std::unique_ptr<CompiledGraph> CompileForTraining(tracer::Recording recording, int64_t bucket_bytes);

}  // namespace dynamo::runtime
