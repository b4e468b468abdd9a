// A plan that has done the work on its constant inputs in advance.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "codegen/plan/owned_buffers.h"
#include "codegen/plan/plan.h"

namespace dynamo::codegen {

// Made by CompileFrozen().
class FrozenPlan {
 public:
  // One stage of the work in advance. Its outputs are further inputs of those that follow.
  struct Stage {
    std::unique_ptr<Plan> plan;
    std::vector<int64_t> output_bytes;
  };
  // `is_read` says which of the first outputs `plan` needs.
  FrozenPlan(std::vector<Stage> stages, std::unique_ptr<Plan> plan, std::vector<bool> is_read);

  // Folds and packs the constant ones among `inputs`. Nothing if memory runs out. Thread-safe.
  std::optional<OwnedBuffers> Prepare(std::span<void* const> inputs) const;
  // It takes the graph's inputs, and then the addresses of what Prepare() has made of the same constants.
  Plan& plan() const { return *plan_; }

 private:
  std::vector<Stage> stages_;
  std::unique_ptr<Plan> plan_;
  std::vector<bool> is_read_;
};

}  // namespace dynamo::codegen
