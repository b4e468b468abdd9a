// The checking mode of a plan; see Plan::SetGuardPages.
#pragma once

#include <span>

#include "codegen/plan/contents.h"
#include "codegen/plan/plan.h"
#include "codegen/plan/profiler.h"

namespace dynamo::codegen {

// Does what Plan::Run does, with a fresh mapping for each temporary, and for each worker's scratch memory in each
// kernel. `side` is not kOff.
RunStatus RunGuarded(const PlanContents& plan, GuardPages side, std::span<void* const> inputs,
                     std::span<void* const> outputs, Host* host, std::span<const int64_t> sizes, Profiler& profiler);

}  // namespace dynamo::codegen
