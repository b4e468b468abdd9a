// Compiling a recording that needs gradients or has measurements, piece by piece. Everything here needs the GIL.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/backends/backends.h"
#include "runtime/backends/compiled_graph.h"
#include "runtime/backends/interpreter.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

struct CompiledPieces {
  std::vector<Stretch> stretches;  // For an Interpreter of the recording.
  std::string first_refusal;       // Why one has no graph although it might have had. Empty if none is so.
};

// The recording's control flow is linked. See CompileNative() for `cuts`.
CompiledPieces CompilePieces(const tracer::Recording& recording, std::span<const int> cuts = {},
                             NativeOptions options = {});
std::unique_ptr<CompiledGraph> CompileInPieces(tracer::Recording recording, std::span<const int> cuts,
                                               NativeOptions options);

}  // namespace dynamo::runtime
