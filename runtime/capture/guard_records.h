// Guards as a user sees them: one record for all that is checked about one value. Needs the GIL and no frame hook.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "bridge/python/ref.h"
#include "guards/guard_set.h"

namespace dynamo::runtime {

struct GuardRecord {
  // Positions in the GuardSet.
  std::vector<size_t> checks;
  std::vector<size_t> conditions;
};

std::vector<GuardRecord> GroupGuards(const guards::GuardSet& guards);

// A list with a dict for each record. Its keys:
//   name        The value's, such as "self.scale". Empty for a fact about the process.
//   guard_type  PyTorch's name for the most specific check, and `guard_types` for each.
//   code_list   What each check requires.
//   is_global   Whether the value is reached through a global rather than from the frame's own values.
//   origin      The user's (file, line), or None.
//   module      The class of the nearest nn.Module that the value is or lies in, or None.
//   value       Its value in `frame`. Left out if it has none.
bridge::Ref DescribeGuards(const guards::GuardSet& guards, std::span<const GuardRecord> records,
                           guards::FrameValues frame);

}  // namespace dynamo::runtime
