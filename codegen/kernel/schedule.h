// Decides where each instruction of a kernel under construction goes. Internal to Builder.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "codegen/kernel/kernel.h"

namespace dynamo::codegen::kernel {

// Holds a stack of open blocks. A block joins its parent only when it is closed, so whatever is added to the parent
// meanwhile comes before it: that is all there is to hoisting. Ids count additions, and differ from those that Flatten
// gives. References to instructions stay valid.
class Schedule {
 public:
  enum class Placement : uint8_t {
    kAnywhere,  // Shared with an equal instruction, in the outermost block that has its operands.
    kIfNeeded,  // Likewise, but never where it would run when the current block would not.
    kHere,      // At the end of the current block, and never shared.
  };

  Schedule() { Open(true); }

  ValueId Add(Instruction instruction, Placement placement);

  // `always_runs` says that the block runs at least once whenever its parent reaches it.
  void Open(bool always_runs);
  // Returns the current block's instructions, for Attach.
  std::vector<ValueId> Close();
  void Attach(const std::vector<ValueId>& instructions);

  // Keeps later instructions from being shared with earlier ones.
  void ForgetEqualValues() { known_.clear(); }

  const Instruction& operator[](ValueId id) const { return entries_[id].instruction; }
  int depth(ValueId id) const { return entries_[id].depth; }
  int current_depth() const { return static_cast<int>(open_.size()) - 1; }
  // Whether the block that defines `id` is still open.
  bool IsVisible(ValueId id) const;

  // The outermost block's instructions in order, without those that have no effect.
  std::vector<Instruction> Flatten() const;

 private:
  struct Entry {
    Instruction instruction;
    int depth;
    int block;
  };
  struct Block {
    int number;
    bool end_always_reached;  // False in a block that may be skipped, and after a check.
    std::vector<ValueId> instructions;
  };

  int ChooseDepth(const Instruction& instruction, Placement placement) const;

  std::deque<Entry> entries_;
  std::vector<Block> open_;
  int block_count_ = 0;
  absl::flat_hash_map<Instruction, ValueId> known_;
};

}  // namespace dynamo::codegen::kernel
