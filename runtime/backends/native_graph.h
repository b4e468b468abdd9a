#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "runtime/backends/aten_graph.h"
#include "runtime/backends/backends.h"
#include "runtime/backends/sized_graph.h"

namespace dynamo::runtime {

// A Generator of code that runs on our own kernels, and that autograd does not see.
absl::StatusOr<std::unique_ptr<Variant>> GenerateKernels(const std::shared_ptr<AtenGraph>& aten,
                                                         std::span<const int64_t> hints, NativeOptions options);

}  // namespace dynamo::runtime
