// What is known of the integers and pointers of a kernel, whatever its data.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "codegen/kernel/kernel.h"
#include "graph/size.h"

namespace dynamo::codegen::cuda {

// Of every lane of a value. For a pointer they describe its offset, in elements, from where it began.
struct Facts {
  graph::Range range;
  int64_t multiple = 1;       // A power of two that divides it.
  bool may_wrap = false;      // The instruction's exact result may not fit its type.
  kernel::ValueId base = -1;  // Of a pointer: its kBuffer or kScratch.

  bool FitsInt32() const { return range.min > INT32_MIN && range.max <= INT32_MAX; }
};

// One for each instruction. `symbols` are s0, s1, and so on. Conditions of branches are not used, so the facts hold
// wherever an instruction is placed.
std::vector<Facts> FindFacts(const kernel::Kernel& kernel, std::span<const graph::Size> symbols);

}  // namespace dynamo::codegen::cuda
