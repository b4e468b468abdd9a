// Checks generated code for a GPU against ATen, on the data of its first run. Everything here needs the GIL.
#pragma once

#include <Python.h>

#include <memory>
#include <span>
#include <string>

#include "bridge/python/ref.h"
#include "runtime/backends/aten_graph.h"
#include "runtime/backends/runnable_plan.h"
#include "runtime/backends/sized_graph.h"

namespace dynamo::runtime {

// Whether `request` is for a plan whose first run is to be checked.
inline bool NeedsCheck(const PlanRequest& request) {
  return request.device != graph::aten::kCpu && request.options.verifies_cuda;
}

// `code` does what `aten` does. If that needs a check, its first run is made both ways, and after a difference ATen
// gives that result and all later ones.
std::unique_ptr<Variant> WithFirstRunChecked(std::unique_ptr<Variant> code, std::shared_ptr<AtenGraph> aten,
                                             const PlanRequest& request);

enum class Compared : uint8_t { kResults, kGradients };

// Whether `got` is `wanted`, but for far more than the rounding of `program` explains: this is to catch wrong code, not
// a lost digit. None equals None. It warns of a difference, waits for the device, and sets no Python error.
bool AgreeRoughly(const graph::aten::Program& program, std::span<const bridge::Ref> wanted,
                  std::span<const bridge::Ref> got, Compared compared);

}  // namespace dynamo::runtime
