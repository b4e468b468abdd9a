#include "codegen/plan/placement.h"

#include <algorithm>

#include "graph/size_context.h"

namespace dynamo::codegen {

ArenaLayout LayOutArena(std::span<const Temporary> temporaries, std::span<const int64_t> sizes) {
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(temporaries.size());
  for (const auto& [bytes, first, last] : temporaries) {
    lifetimes.push_back({std::min(Evaluate(bytes, sizes), kTooManyBytes), first, last});
  }
  return LayOutArena(lifetimes);
}

Placement::Placement(const Schedule& schedule) : starts_(schedule.buffers.size(), {.index = -1}) {
  for (int i = 0; i < std::ssize(schedule.steps); ++i) {
    for (const Location& argument : schedule.steps[i].arguments) {
      const Buffer& buffer = schedule.buffers[argument.buffer];
      if (buffer.kind != Buffer::Kind::kTemporary) {
        const bool is_input = buffer.kind == Buffer::Kind::kInput;
        starts_[argument.buffer] = {is_input ? Address::Space::kInput : Address::Space::kOutput, buffer.index};
      } else if (const int known = starts_[argument.buffer].index; known >= 0) {
        temporaries_[known].last = i;
      } else {
        starts_[argument.buffer].index = static_cast<int>(temporaries_.size());
        temporaries_.push_back({buffer.bytes, i, i});
      }
    }
  }
}

std::vector<Address> Placement::Addresses(const Step& step) const {
  std::vector<Address> addresses;
  addresses.reserve(step.arguments.size());
  for (const Location& argument : step.arguments) {
    addresses.emplace_back(starts_[argument.buffer]).offset += argument.offset;
  }
  return addresses;
}

}  // namespace dynamo::codegen
