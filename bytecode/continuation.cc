// A continuation is laid out as a prologue, the whole original code, and for a single step a copy of the instruction
// and an exit per successor. The original code stays whole, even where it cannot run, for two reasons: every lasti
// value then has a counterpart, and `locals()` looks inside a cell only if a MAKE_CELL for it comes
// earlier in the code.

#include "bytecode/continuation.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "bytecode/assembler.h"
#include "bytecode/builder.h"
#include "bytecode/control_flow.h"
#include "bytecode/liveness.h"
#include "bytecode/opcodes.h"
#include "bytecode/stack_analysis.h"
#include "bytecode/validation.h"

namespace dynamo::bytecode {
namespace {

using Label = CodeBuilder::Label;

// The slot in which the state arrives. Reusing the first parameter's keeps `self` where a bare `super()` looks for it.
constexpr int kStateSlot = 0;

// A ResumePoint whose stack also tells lasti values apart. No entry is kMaybeNull.
struct State {
  int index = 0;
  std::vector<bool> null_slots;
  Stack stack;
};

absl::Status CheckResumable(const Code& code, int index) {
  if ((code.info.flags & (kCodeCoroutine | kCodeAsyncGenerator)) != 0) {
    return absl::UnimplementedError("a coroutine cannot be continued");
  }
  if ((code.info.flags & kCodeOptimized) == 0) {
    return absl::UnimplementedError("a module or class body cannot be continued");
  }
  const auto resume = std::ranges::find(code.instructions, Op::kResume, &Instruction::op);
  if (index < resume - code.instructions.begin() || index >= std::ssize(code.instructions)) {
    return absl::InvalidArgumentError(absl::StrCat("instruction ", index, " is not in the function's body"));
  }
  return absl::OkStatus();
}

// CPython does not check that a slot holds a cell before it looks inside.
absl::Status CheckSlots(const Code& code, const ResumePoint& point) {
  const std::vector<Slot> slots = SlotsOf(code.info);
  if (point.null_slots.size() != slots.size()) {
    return absl::InvalidArgumentError(absl::StrCat("the frame has ", slots.size(), " slots"));
  }
  const Instruction& in = code.instructions[point.index];
  std::optional<Liveness> liveness;
  for (int slot = 0; slot < std::ssize(slots); ++slot) {
    if (!slots[slot].is_cell || !point.null_slots[slot] || (in.op == Op::kMakeCell && in.arg == slot)) continue;
    if (!liveness) liveness.emplace(code);
    if (liveness->IsLive(point.index, slot)) {
      return InstructionError(code, point.index, absl::StrCat("needs the cell of `", slots[slot].name, "`"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<State> StateAt(const Code& code, const ResumePoint& point) {
  if (absl::Status status = CheckResumable(code, point.index); !status.ok()) return status;
  absl::StatusOr<StackAnalysis> analysis = AnalyzeStack(code);
  if (!analysis.ok()) return analysis.status();
  if (absl::Status status = CheckSlots(code, point); !status.ok()) return status;

  std::optional<Stack>& stack = analysis->before[point.index];
  if (!stack) return InstructionError(code, point.index, "is unreachable");
  if (stack->size() != point.null_stack.size()) {
    return InstructionError(code, point.index, absl::StrCat("needs a stack of depth ", stack->size()));
  }
  for (size_t i = 0; i < stack->size(); ++i) {
    StackKind& kind = (*stack)[i];
    if (kind == StackKind::kMaybeNull) kind = point.null_stack[i] ? StackKind::kNull : StackKind::kObject;
    if ((kind == StackKind::kNull) != point.null_stack[i]) {
      return InstructionError(
          code, point.index, absl::StrCat("needs ", point.null_stack[i] ? "an object" : "NULL", " in stack entry ", i));
    }
  }
  return State{.index = point.index, .null_slots = point.null_slots, .stack = *std::move(stack)};
}

// The state after stepping `in` from `state` to `successor`.
State Advance(State state, const Instruction& in, Successor successor, Version version) {
  // A method is loaded as NULL and an attribute.
  StackKind maybe_null = StackKind::kNull;
  if (in.op == Op::kLoadFastAndClear && !state.null_slots[in.arg]) maybe_null = StackKind::kObject;

  if (in.op == Op::kStoreFast) state.null_slots[in.arg] = state.stack.back() == StackKind::kNull;
  if (in.op == Op::kDeleteFast || in.op == Op::kLoadFastAndClear) state.null_slots[in.arg] = true;
  if (in.op == Op::kMakeCell) state.null_slots[in.arg] = false;

  ApplyStackEffect(in, successor.jumps, state.stack, version);
  std::ranges::replace(state.stack, StackKind::kMaybeNull, maybe_null);
  state.index = successor.index;
  return state;
}

class ContinuationWriter {
 public:
  ContinuationWriter(const Code& code, State entry)
      : code_(code), slots_(SlotsOf(code.info)), entry_(std::move(entry)) {
    result_.slot_shift = code.info.arg_count == 0 ? 1 : 0;
    for (size_t i = 0; i < code.instructions.size(); ++i) labels_.push_back(builder_.NewLabel());
  }

  absl::StatusOr<Continuation> WriteContinuation() && {
    EmitPrologue();
    UseHandlerOfOriginal(first());
    EmitResume(labels_[entry_.index]);
    EmitOriginalCode();
    return Finish();
  }

  absl::StatusOr<Continuation> WriteSingleStep() && {
    const Label step = builder_.NewLabel();
    const Label raised = builder_.NewLabel();
    const std::optional<Handler>& handler = first().handler;
    const auto catch_exceptions = [&] {
      builder_.ClearHandler();
      if (handler) builder_.SetHandler(raised, handler->depth, handler->push_lasti);
    };
    EmitPrologue();
    catch_exceptions();
    EmitResume(step);
    EmitOriginalCode();

    builder_.Bind(step).SetPosition(first().position);
    catch_exceptions();
    EmitStep();
    if (handler) {
      builder_.Bind(raised);
      EmitHandlerExit(*handler);
    }
    return Finish();
  }

 private:
  struct Forgery {
    Label raises;
    Label caught;
    int depth;
  };

  const Instruction& first() const { return code_.instructions[entry_.index]; }
  Version version() const { return code_.info.version; }
  bool LastiIsObject() const { return version() < Version::k314; }

  int AddConstant(AddedConstant::Kind kind, int value = 0) {
    result_.added_constants.push_back({.kind = kind, .value = value});
    return code_.info.constant_count + static_cast<int>(result_.added_constants.size()) - 1;
  }

  void EmitInteger(int value) { builder_.Emit(Op::kLoadConst, AddConstant(AddedConstant::Kind::kInteger, value)); }

  // Looks the top of the stack up in a table, which Finish() fills in.
  void EmitLookup(std::optional<int>& table) {
    if (!table) table = AddConstant(AddedConstant::Kind::kTable);
    builder_.Emit(Op::kLoadConst, *table).Emit(Op::kSwap, 2).Emit(Op::kBinarySubscr);
  }

  // Turns the top of the stack, which is `depth` deep, from a lasti of the original code into one of this.
  void EmitLastiEntry(int depth) {
    if (LastiIsObject()) return EmitLookup(to_own_lasti_);
    const Forgery& forgery = forgeries_.emplace_back(builder_.NewLabel(), builder_.NewLabel(), depth - 1);
    builder_.Emit(Op::kPopTop).EmitJump(Op::kJumpForward, forgery.raises).Bind(forgery.caught).Emit(Op::kPopTop);
  }

  // Only raising makes a lasti. It must lie past the RESUME, or a frame that went back to it would count as unstarted.
  void EmitForgeries() {
    for (const Forgery& forgery : forgeries_) {
      builder_.Bind(forgery.raises).SetPosition(first().position).SetHandler(forgery.caught, forgery.depth, true);
      builder_.Emit(Op::kLoadConst, AddConstant(AddedConstant::Kind::kException)).Emit(Op::kReraise, 0);
    }
  }

  void EmitSwap(int depth) {
    if (depth > 1) builder_.Emit(Op::kSwap, depth);
  }

  // The callable is on top.
  void EmitNullForCall() {
    builder_.Emit(Op::kPushNull);
    if (!NullLiesAbove(version())) builder_.Emit(Op::kSwap, 2);
  }

  // The slots, numbered as in the continuation, whose values are in the list for `state`.
  std::vector<int> PassedSlots(const State& state) const {
    std::vector<int> passed;
    for (int slot = 0; slot < std::ssize(slots_); ++slot) {
      if (!slots_[slot].is_free && !state.null_slots[slot]) passed.push_back(slot + result_.slot_shift);
    }
    return passed;
  }

  // Moves the state into the frame. All of it precedes the RESUME, until which CPython hides a frame from debuggers.
  void EmitPrologue() {
    const int free_count = static_cast<int>(code_.info.free_names.size());
    if (free_count > 0) builder_.Emit(Op::kCopyFreeVars, free_count);

    const std::vector<int> slots = PassedSlots(entry_);
    const auto objects = std::ssize(entry_.stack) - std::ranges::count(entry_.stack, StackKind::kNull);
    builder_.Emit(Op::kLoadFast, kStateSlot).Emit(Op::kUnpackSequence, static_cast<int>(std::ssize(slots) + objects));

    // state[:] = []; del state
    const int none = AddConstant(AddedConstant::Kind::kNone);
    builder_.Emit(Op::kBuildList, 0).Emit(Op::kLoadFast, kStateSlot);
    builder_.Emit(Op::kLoadConst, none).Emit(Op::kLoadConst, none).Emit(Op::kStoreSlice);
    builder_.Emit(Op::kDeleteFast, kStateSlot);

    for (const int slot : slots) builder_.Emit(Op::kStoreFast, slot);
    EmitStackArrangement();
  }

  // Unpacking has left the stack's objects upside down. Adds the NULLs and swaps everything into place.
  void EmitStackArrangement() {
    const Stack& stack = entry_.stack;
    const int depth = static_cast<int>(stack.size());
    std::vector<int> homes;  // Where each value now on the stack belongs.
    for (int i = depth - 1; i >= 0; --i) {
      if (stack[i] != StackKind::kNull) homes.push_back(i);
    }
    for (int i = 0; i < depth; ++i) {
      if (stack[i] != StackKind::kNull) continue;
      builder_.Emit(Op::kPushNull);
      homes.push_back(i);
    }
    const auto swap_top_with = [&](int i) {
      EmitSwap(depth - i);
      std::swap(homes[i], homes.back());
    };
    for (int i = 0; i < depth; ++i) {
      if (homes[i] == i && stack[i] != StackKind::kLasti) continue;
      swap_top_with(static_cast<int>(std::ranges::find(homes, i) - homes.begin()));
      if (stack[i] == StackKind::kLasti) EmitLastiEntry(depth);
      swap_top_with(i);
    }
  }

  // RESUME runs signal handlers, so it needs the position and the exception handler of the code that it resumes.
  void EmitResume(Label target) {
    builder_.SetPosition(first().position).Emit(Op::kResume, 0).EmitJump(Op::kJumpForward, target);
  }

  void UseHandlerOfOriginal(const Instruction& in) {
    builder_.ClearHandler();
    if (in.handler) builder_.SetHandler(labels_[in.handler->target], in.handler->depth, in.handler->push_lasti);
  }

  // An original instruction that is not a jump, fitted to the continuation's frame.
  Instruction Adapted(Instruction in) const {
    // The compiler's proof that the variable is bound does not hold if the caller has dropped it.
    if (in.op == Op::kLoadFast && entry_.null_slots[in.arg]) in.op = Op::kLoadFastCheck;
    if (HasSlot(in.op)) in.arg += result_.slot_shift;
    return in;
  }

  void EmitOriginalCode() {
    result_.instruction_shift = builder_.size();
    for (size_t i = 0; i < code_.instructions.size(); ++i) {
      const Instruction& in = code_.instructions[i];
      builder_.Bind(labels_[i]).SetPosition(in.position);
      UseHandlerOfOriginal(in);
      if (HasTarget(in.op)) {
        builder_.EmitJump(in, labels_[in.target]);
      } else {
        builder_.Emit(Adapted(in));
      }
    }
  }

  // The copy of the first instruction, and its exits but for the handler's.
  void EmitStep() {
    const Instruction& in = first();
    const Label jumped = builder_.NewLabel();
    if (FlowOf(in.op) == Flow::kBranch) {
      builder_.EmitJump(in, jumped);
    } else if (in.op == Op::kLoadSpecial) {
      // It has only the form that may give NULL, which a call accepts in place of its first argument.
      builder_.Emit(in).Emit(Op::kLoadConst, AddConstant(AddedConstant::Kind::kMethodBinder)).Emit(Op::kSwap, 3);
      builder_.Emit(Op::kCall, 1).Emit(Op::kPushNull);
    } else if (in.is_method) {
      // Python code cannot test for NULL, so take the one of the two forms that suits every attribute.
      Instruction attribute = in;
      attribute.is_method = false;
      builder_.Emit(attribute);
      EmitNullForCall();
    } else if (in.op == Op::kLoadFastAndClear && entry_.null_slots[in.arg]) {
      builder_.Emit(Op::kPushNull);
    } else if (in.op == Op::kLoadFastAndClear) {
      // Spelt out, so that the stack analysis knows the value to be an object.
      builder_.Emit(Op::kLoadFast, Adapted(in).arg).Emit(Op::kDeleteFast, Adapted(in).arg);
    } else if (FlowOf(in.op) != Flow::kJump && in.op != Op::kResume) {
      builder_.Emit(Adapted(in));
    }
    builder_.ClearHandler();
    for (const Successor successor : SuccessorsOf(code_, entry_.index)) {
      if (successor.jumps) builder_.Bind(jumped);
      if (successor.jumps && in.op == Op::kForIter && !in.has_no_end) builder_.Emit(Op::kEndFor);
      EmitExit(Advance(entry_, in, successor, version()));
    }
  }

  void EmitHandlerExit(const Handler& handler) {
    State state = entry_;
    state.index = handler.target;
    Unwind(handler, state.stack);
    // The new lasti points at the copy, unless a RERAISE has restored an earlier one. Make it the original's.
    if (handler.push_lasti && !(first().op == Op::kReraise && first().arg > 0)) {
      builder_.Emit(Op::kSwap, 2).Emit(Op::kPopTop);
      EmitInteger(first().offset / kUnitBytes);
      builder_.Emit(Op::kSwap, 2);
      state.stack[handler.depth] = StackKind::kObject;
    }
    EmitExit(state);
  }

  // return factory(index, [slots..., stack...])
  void EmitExit(const State& state) {
    builder_.Emit(Op::kLoadConst, AddConstant(AddedConstant::Kind::kStateFactory));
    EmitNullForCall();
    EmitInteger(state.index);
    builder_.Emit(Op::kBuildList, 0);
    constexpr int kCallDepth = 4;
    for (const int slot : PassedSlots(state)) builder_.Emit(Op::kLoadFastCheck, slot).Emit(Op::kListAppend, 1);
    const int depth = static_cast<int>(state.stack.size());
    for (int i = 0; i < depth; ++i) {
      if (state.stack[i] == StackKind::kNull) continue;
      if (state.stack[i] == StackKind::kLasti && !LastiIsObject()) {
        EmitInteger(first().offset / kUnitBytes);
      } else {
        builder_.Emit(Op::kCopy, kCallDepth + depth - i);
        if (state.stack[i] == StackKind::kLasti) EmitLookup(to_original_lasti_);
      }
      builder_.Emit(Op::kListAppend, 1);
    }
    builder_.Emit(Op::kCall, 2);

    // A frame must return with an empty stack, and only a store can discard NULL.
    for (int i = depth - 1; i >= 0; --i) {
      builder_.Emit(Op::kSwap, 2);
      builder_.Emit(state.stack[i] == StackKind::kNull ? Instruction{.op = Op::kStoreFast, .arg = kStateSlot}
                                                       : Instruction{.op = Op::kPopTop});
    }
    builder_.Emit(Op::kReturnValue);

    ResumePoint point = {.index = state.index, .null_slots = state.null_slots};
    for (const StackKind kind : state.stack) point.null_stack.push_back(kind == StackKind::kNull);
    result_.successors.push_back(std::move(point));
  }

  CodeInfo NewInfo() const {
    CodeInfo info = code_.info;
    info.flags &= ~(kCodeVarargs | kCodeVarkeywords | kCodeGenerator);
    info.arg_count = 1;
    info.positional_only_count = 0;
    info.keyword_only_count = 0;
    info.constant_count += static_cast<int>(result_.added_constants.size());
    if (result_.slot_shift != 0) info.local_names.insert(info.local_names.begin(), ".state");
    return info;
  }

  // `offsets` are those of the assembled instructions.
  void FillLastiTables(const std::vector<int>& offsets) {
    std::vector<int> own;
    std::vector<int> original;
    for (size_t i = 0; i < code_.instructions.size(); ++i) {
      const Instruction& in = code_.instructions[i];
      const int own_unit = offsets[i + result_.instruction_shift] / kUnitBytes;
      // A lasti may point into the cache of the instruction before.
      if (in.start > 0) own.resize(in.start / kUnitBytes, own.empty() ? own_unit : own.back());
      own.resize(std::max<size_t>(own.size(), in.offset / kUnitBytes + 1), own_unit);
      original.resize(own_unit + 1, in.offset / kUnitBytes);
    }
    const auto fill = [&](std::optional<int> constant, std::vector<int> table) {
      if (constant) result_.added_constants[*constant - code_.info.constant_count].table = std::move(table);
    };
    fill(to_own_lasti_, std::move(own));
    fill(to_original_lasti_, std::move(original));
  }

  absl::StatusOr<Continuation> Finish() {
    EmitForgeries();
    absl::StatusOr<std::vector<Instruction>> instructions = builder_.Finish();
    if (!instructions.ok()) return instructions.status();
    std::vector<int> offsets;
    absl::StatusOr<CodeParts> parts = Assemble({NewInfo(), *std::move(instructions)}, &offsets);
    if (!parts.ok()) return parts.status();
    result_.parts = *std::move(parts);
    if (to_own_lasti_ || to_original_lasti_) FillLastiTables(offsets);
    return std::move(result_);
  }

  const Code& code_;
  const std::vector<Slot> slots_;
  const State entry_;
  CodeBuilder builder_;
  std::vector<Label> labels_;        // Of the original instructions.
  std::optional<int> to_own_lasti_;  // Both are constants.
  std::optional<int> to_original_lasti_;
  std::vector<Forgery> forgeries_;
  Continuation result_;
};

}  // namespace

absl::StatusOr<Continuation> MakeContinuation(const Code& code, const ResumePoint& point) {
  if ((code.info.flags & kCodeGenerator) != 0) return absl::UnimplementedError("a generator cannot be continued");
  absl::StatusOr<State> state = StateAt(code, point);
  if (!state.ok()) return state.status();
  return ContinuationWriter(code, *std::move(state)).WriteContinuation();
}

absl::StatusOr<Continuation> MakeSingleStep(const Code& code, const ResumePoint& point) {
  if (point.index >= 0 && point.index < std::ssize(code.instructions) &&
      code.instructions[point.index].op == Op::kYieldValue) {
    return absl::UnimplementedError("only a generator's own frame can yield");
  }
  absl::StatusOr<State> state = StateAt(code, point);
  if (!state.ok()) return state.status();
  return ContinuationWriter(code, *std::move(state)).WriteSingleStep();
}

}  // namespace dynamo::bytecode
