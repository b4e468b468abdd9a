#include "codegen/plan/placement.h"

#include "codegen/plan/arena.h"

namespace dynamo::codegen {

Placement::Placement(const Schedule& schedule) : starts_(schedule.buffers.size()) {
  std::vector<Lifetime> lifetimes;
  std::vector<int> lifetime_of(schedule.buffers.size(), -1);
  for (int i = 0; i < std::ssize(schedule.steps); ++i) {
    for (const Location& argument : schedule.steps[i].arguments) {
      const Buffer& buffer = schedule.buffers[argument.buffer];
      if (buffer.kind != Buffer::Kind::kTemporary) {
        const bool is_input = buffer.kind == Buffer::Kind::kInput;
        starts_[argument.buffer] = {is_input ? Address::Space::kInput : Address::Space::kOutput, buffer.index};
      } else if (int& known = lifetime_of[argument.buffer]; known >= 0) {
        lifetimes[known].last = i;
      } else {
        known = static_cast<int>(lifetimes.size());
        lifetimes.push_back({buffer.bytes, i, i});
      }
    }
  }
  const ArenaLayout arena = LayOutArena(lifetimes);
  arena_bytes_ = arena.bytes;
  for (size_t buffer = 0; buffer < starts_.size(); ++buffer) {
    if (const int i = lifetime_of[buffer]; i >= 0) starts_[buffer] = {Address::Space::kArena, i, arena.offsets[i]};
  }
  for (size_t i = 0; i < lifetimes.size(); ++i) temporaries_.push_back({arena.offsets[i], lifetimes[i].bytes});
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
