#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/backends/aten_graph.h"
#include "runtime/backends/backends.h"
#include "runtime/backends/sized_graph.h"

namespace dynamo::runtime {

// What is known of a piece's inputs and outputs. A private one is seen only by other pieces, which leave it as it is.
struct Border {
  std::vector<bool> private_inputs;
  std::vector<bool> private_outputs;
  std::vector<bool> expects_tangent;  // By output. The others get no history.
};

// A Generator of code whose outputs are those of one autograd node. The backward pass is recorded now, to decide what
// to save, and compiled when it first runs.
absl::StatusOr<std::unique_ptr<Variant>> GenerateForwardPass(const std::shared_ptr<AtenGraph>& aten,
                                                             std::span<const int64_t> hints, const Border& border,
                                                             NativeOptions options);

}  // namespace dynamo::runtime
