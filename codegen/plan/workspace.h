// All the memory that one run of a plan writes, apart from the caller's, and the arguments of its launches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "codegen/cpu/team.h"
#include "codegen/plan/arena.h"
#include "codegen/plan/contents.h"
#include "codegen/plan/memory_block.h"
#include "codegen/plan/plan.h"
#include "codegen/plan/profiler.h"

namespace dynamo::codegen {

// Not thread-safe. The plan must outlive it.
class Workspace {
 public:
  explicit Workspace(const PlanContents& plan) : plan_(plan) {}

  // Gets ready for a run. That costs little, and allocates nothing, if the sizes are those of the last. Returns false
  // if there is no memory.
  bool Prepare(std::span<const int64_t> sizes, void* const* inputs, void* const* outputs);
  // Runs the launches until one fails. `profiler` may be null.
  RunStatus Run(Host* host, Profiler* profiler) const;
  // Ends a run, and leaves a large arena to other plans.
  void Finish();

 private:
  // A launch, reduced to what running it reads.
  struct Step {
    cpu::KernelFunction function = nullptr;  // Null for a host call.
    int64_t task_count = 1;
    size_t first_pointer = 0;
    bool has_scratch = false;
    // If it has several tasks: just after the last such launch before the next host call.
    size_t team_end = 0;
  };
  // An entry of the pointer table, and where it points within an input, an output or the arena.
  struct Patch {
    int32_t pointer = 0;
    int32_t index = 0;
    int64_t offset = 0;
  };

  void Resize(std::span<const int64_t> sizes);
  // `team` may be null for a launch with one task.
  RunStatus Launch(size_t number, Host* host, cpu::Team* team) const;
  void AddPointer(const Address& address, const ArenaLayout& arena);
  void Apply(const std::vector<Patch>& patches, void* const* bases);

  const PlanContents& plan_;
  bool sized_ = false;
  std::vector<int64_t> sizes_;
  std::unique_ptr<MemoryBlock> block_;  // The arena, then scratch.
  int64_t arena_bytes_ = 0;
  int64_t total_bytes_ = 0;
  void* arena_ = nullptr;  // What the pointer table assumes.
  std::byte* scratch_ = nullptr;
  int64_t scratch_bytes_ = 0;  // For each worker.
  std::vector<Step> steps_;
  std::vector<void*> pointers_;  // The arguments of every launch.
  std::vector<Patch> input_patches_;
  std::vector<Patch> output_patches_;
  std::vector<Patch> arena_patches_;
};

}  // namespace dynamo::codegen
