#include "bytecode/liveness.h"

#include "bytecode/control_flow.h"

namespace dynamo::bytecode {
namespace {

constexpr size_t kWordBits = 64;

uint64_t BitOf(int slot) { return uint64_t{1} << (slot % kWordBits); }

}  // namespace

Liveness::Liveness(const Code& code)
    : words_per_instruction_((SlotsOf(code.info).size() + kWordBits - 1) / kWordBits),
      bits_(words_per_instruction_ * code.instructions.size()) {
  // Liveness flows backward, so only loops need more than one sweep.
  bool changed = true;
  while (changed) {
    changed = false;
    for (int index = static_cast<int>(code.instructions.size()) - 1; index >= 0; --index) {
      changed |= Update(code, index);
    }
  }
}

bool Liveness::IsLive(int index, int slot) const {
  return (bits_[index * words_per_instruction_ + slot / kWordBits] & BitOf(slot)) != 0;
}

bool Liveness::Update(const Code& code, int index) {
  const Instruction& in = code.instructions[index];
  const auto successors = SuccessorsOf(code, index);
  bool changed = false;
  for (size_t word = 0; word < words_per_instruction_; ++word) {
    const auto live_at = [&](int instruction) -> uint64_t& {
      return bits_[instruction * words_per_instruction_ + word];
    };
    uint64_t live = 0;
    for (const Successor successor : successors) live |= live_at(successor.index);
    if (HasSlot(in.op) && in.arg / kWordBits == word) {
      live = in.op == Op::kStoreFast ? live & ~BitOf(in.arg) : live | BitOf(in.arg);
    }
    // An instruction that raises has not written its slot.
    if (in.handler) live |= live_at(in.handler->target);
    changed |= live != live_at(index);
    live_at(index) = live;
  }
  return changed;
}

}  // namespace dynamo::bytecode
