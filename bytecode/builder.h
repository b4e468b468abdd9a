#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "bytecode/code.h"

namespace dynamo::bytecode {

// Writes a list of instructions whose jumps and handlers name labels. Mistakes are reported once, by Finish().
class CodeBuilder {
 public:
  enum class Label : int {};

  Label NewLabel();
  // Makes `label` name the next instruction.
  CodeBuilder& Bind(Label label);

  // These apply to the instructions that follow. At first the position is unknown and there is no handler.
  CodeBuilder& SetPosition(Position position);
  CodeBuilder& SetHandler(Label target, int depth, bool push_lasti);
  CodeBuilder& ClearHandler();

  // Each appends one instruction, with the current position and handler in place of its own.
  CodeBuilder& Emit(Op op, int arg = 0);
  CodeBuilder& Emit(Instruction instruction);
  CodeBuilder& EmitJump(Op op, Label target);
  CodeBuilder& EmitJump(Instruction jump, Label target);

  // The index that the next instruction will have.
  int size() const { return static_cast<int>(instructions_.size()); }

  // The instructions so far, or InvalidArgument if a label that they use was not bound exactly once.
  absl::StatusOr<std::vector<Instruction>> Finish() const;

 private:
  std::vector<Instruction> instructions_;  // Their targets are labels.
  std::vector<int> label_indices_;         // Negative unless bound exactly once.
  Position position_;
  std::optional<Handler> handler_;
};

}  // namespace dynamo::bytecode
