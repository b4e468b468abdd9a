#include "codegen/kernel/schedule.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

namespace dynamo::codegen::kernel {
namespace {

// Stores, checks and control flow, which the enumeration lists last.
bool MustKeep(Opcode opcode) { return opcode >= Opcode::kStore; }

}  // namespace

ValueId Schedule::Add(Instruction instruction, Placement placement) {
  const auto id = static_cast<ValueId>(entries_.size());
  if (placement != Placement::kHere) {
    auto [known, inserted] = known_.try_emplace(instruction, id);
    if (!inserted && IsVisible(known->second)) return known->second;
    known->second = id;
  }
  if (instruction.opcode == Opcode::kCheck) {
    for (Block& block : open_) block.end_always_reached = false;
  }
  const int depth = ChooseDepth(instruction, placement);
  open_[depth].instructions.push_back(id);
  entries_.push_back({std::move(instruction), depth, open_[depth].number});
  return id;
}

int Schedule::ChooseDepth(const Instruction& instruction, Placement placement) const {
  int chosen = placement == Placement::kAnywhere ? 0 : current_depth();
  if (placement == Placement::kIfNeeded) {
    while (chosen > 0 && open_[chosen].end_always_reached) --chosen;
  }
  for (ValueId operand : instruction.operands) chosen = std::max(chosen, depth(operand));
  return std::min(chosen, current_depth());
}

void Schedule::Open(bool always_runs) { open_.push_back({block_count_++, always_runs, {}}); }

std::vector<ValueId> Schedule::Close() {
  std::vector<ValueId> instructions = std::move(open_.back().instructions);
  open_.pop_back();
  return instructions;
}

void Schedule::Attach(const std::vector<ValueId>& instructions) {
  std::vector<ValueId>& current = open_.back().instructions;
  current.insert(current.end(), instructions.begin(), instructions.end());
}

bool Schedule::IsVisible(ValueId id) const {
  const Entry& entry = entries_[id];
  return entry.depth <= current_depth() && open_[entry.depth].number == entry.block;
}

std::vector<Instruction> Schedule::Flatten() const {
  const std::vector<ValueId>& order = open_.front().instructions;
  std::vector<bool> live(entries_.size());
  for (ValueId id : std::views::reverse(order)) {
    if (!live[id] && !MustKeep((*this)[id].opcode)) continue;
    live[id] = true;
    for (ValueId operand : (*this)[id].operands) live[operand] = true;
  }
  std::vector<Instruction> flat;
  std::vector<ValueId> position(entries_.size());
  for (ValueId id : order) {
    if (!live[id]) continue;
    position[id] = static_cast<ValueId>(flat.size());
    for (ValueId& operand : flat.emplace_back((*this)[id]).operands) operand = position[operand];
  }
  return flat;
}

}  // namespace dynamo::codegen::kernel
