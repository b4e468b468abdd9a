#include "bytecode/builder.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace dynamo::bytecode {
namespace {

constexpr int kUnbound = -1;
constexpr int kBoundTwice = -2;

}  // namespace

CodeBuilder::Label CodeBuilder::NewLabel() {
  label_indices_.push_back(kUnbound);
  return static_cast<Label>(label_indices_.size() - 1);
}

CodeBuilder& CodeBuilder::Bind(Label label) {
  // A label of another builder stays unbound.
  if (const auto id = static_cast<size_t>(label); id < label_indices_.size()) {
    label_indices_[id] = label_indices_[id] == kUnbound ? size() : kBoundTwice;
  }
  return *this;
}

CodeBuilder& CodeBuilder::SetPosition(Position position) {
  position_ = position;
  return *this;
}

CodeBuilder& CodeBuilder::SetHandler(Label target, int depth, bool push_lasti) {
  handler_ = Handler{.target = static_cast<int>(target), .depth = depth, .push_lasti = push_lasti};
  return *this;
}

CodeBuilder& CodeBuilder::ClearHandler() {
  handler_.reset();
  return *this;
}

CodeBuilder& CodeBuilder::Emit(Op op, int arg) { return Emit({.op = op, .arg = arg}); }

CodeBuilder& CodeBuilder::Emit(Instruction instruction) {
  instruction.position = position_;
  instruction.handler = handler_;
  instructions_.push_back(instruction);
  return *this;
}

CodeBuilder& CodeBuilder::EmitJump(Op op, Label target) { return EmitJump({.op = op}, target); }

CodeBuilder& CodeBuilder::EmitJump(Instruction jump, Label target) {
  jump.target = static_cast<int>(target);
  return Emit(jump);
}

absl::StatusOr<std::vector<Instruction>> CodeBuilder::Finish() const {
  const auto resolve = [&](int& target) {
    target = target >= 0 && std::cmp_less(target, label_indices_.size()) ? label_indices_[target] : kUnbound;
    return target >= 0;
  };
  std::vector<Instruction> instructions = instructions_;
  for (Instruction& in : instructions) {
    if ((HasTarget(in.op) && !resolve(in.target)) || (in.handler && !resolve(in.handler->target))) {
      return absl::InvalidArgumentError(absl::StrCat(OpName(in.op), " uses a label that is not bound exactly once"));
    }
  }
  return instructions;
}

}  // namespace dynamo::bytecode
