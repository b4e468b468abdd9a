#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "tracer/recording/compound.h"
#include "tracer/recording/recording.h"

namespace dynamo::tracer {

// Copies the calls at `positions`, which ascend, into a recording of their own with the same symbols. Any tensor that
// they use and do not make becomes an input. `requires_grad` is by tensor of `outer`, and may be empty. The caller
// decides Recording::needs_gradients. Symbolic sizes need a current SizeContext.
absl::StatusOr<Region> Excerpt(const Recording& outer, std::span<const int> positions,
                               std::span<const graph::aten::TensorId> outputs, const std::vector<bool>& requires_grad);

}  // namespace dynamo::tracer
