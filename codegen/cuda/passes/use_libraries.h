// Hands products, convolutions and attention to NVIDIA's libraries.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "codegen/cuda/library_call.h"
#include "graph/graph.h"

namespace dynamo::codegen::cuda {

// Takes a legalised graph, and gives one without templates. Each that goes to a library becomes a call, with operands
// laid out as that needs, and is appended to `calls`. Attention goes to cuDNN only with `fused_attention`.
absl::StatusOr<graph::Graph> UseLibraries(const graph::Graph& graph, bool fused_attention,
                                          std::vector<LibraryCall>& calls);

}  // namespace dynamo::codegen::cuda
