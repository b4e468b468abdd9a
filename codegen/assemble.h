// Generates the code of a schedule, and lists its launches.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/cache/disk_cache.h"
#include "codegen/cpu/loops/emit_nest.h"
#include "codegen/fusion/schedule.h"
#include "codegen/plan/contents.h"

namespace dynamo::codegen {

struct Workshop {
  cpu::Machine machine;
  const DiskCache& cache;
  // By input, or empty if none is.
  std::vector<bool> is_constant = {};
};

struct Assembly {
  // Its inputs are those of the schedule, and then the outputs of `packing`.
  PlanContents plan;
  // It reads only constant inputs.
  PlanContents packing;
  std::vector<int64_t> packed_bytes;  // By output of `packing`.
  std::vector<bool> is_read;          // For each entry of `is_constant`: whether `plan` reads that input.
};

// `choices` is empty, or has each step's Machine::choice. Equal steps share their code.
absl::StatusOr<Assembly> Assemble(const Schedule& schedule, const Workshop& workshop,
                                  std::span<const int> choices = {});

// Whether the step's template may pack its second operand.
bool MayPack(const Schedule& schedule, const Step& step, const Workshop& workshop);

}  // namespace dynamo::codegen
