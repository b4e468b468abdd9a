#include "codegen/plan/frozen_plan.h"

#include <utility>

namespace dynamo::codegen {

FrozenPlan::FrozenPlan(std::vector<Stage> stages, std::unique_ptr<Plan> plan, std::vector<bool> is_read)
    : stages_(std::move(stages)), plan_(std::move(plan)), is_read_(std::move(is_read)) {}

std::optional<OwnedBuffers> FrozenPlan::Prepare(std::span<void* const> inputs) const {
  OwnedBuffers made;
  std::vector<void*> known(inputs.begin(), inputs.end());
  for (const Stage& stage : stages_) {
    for (const int64_t bytes : stage.output_bytes) {
      if (!made.Add(bytes)) return std::nullopt;
    }
    const std::span outputs = std::span(made.addresses()).last(stage.output_bytes.size());
    if (stage.plan->Run(known, outputs) != RunStatus::kOk) return std::nullopt;
    known.insert(known.end(), outputs.begin(), outputs.end());
  }
  for (size_t k = 0; k < is_read_.size(); ++k) {
    if (!is_read_[k]) made.Free(k);
  }
  return made;
}

}  // namespace dynamo::codegen
