// Code that takes a frame over in the middle.
//
// A continuation has one positional parameter, the state: an exact list of the frame's values that are not NULL, slots
// first and then the stack from the bottom. Cells are passed as cell objects. Free variables are never in the list:
// they come from the closure of the function, as usual. The code empties the list, so that each value dies when it
// would have in the original frame, and then runs the original instructions with their handlers and source positions.
//
// A StackKind::kLasti value in a state always counts in the original code (`Instruction::offset / 2`), whichever
// continuation produced it. The exception being handled belongs to the thread, not to the state: to resume inside an
// `except` block, the caller must have made it the current one, as stepping over kPushExcInfo does. From 3.14 on a
// lasti is no object, and bytecode can neither read nor forge it, so the instruction that is resumed or stepped takes
// its place. That shows only in the `f_lineno` of a frame that has raised again.

#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "bytecode/code.h"

namespace dynamo::bytecode {

// A place in a frame, and the shape of its state there.
struct ResumePoint {
  int index = 0;                      // The next instruction to run.
  std::vector<bool> null_slots = {};  // For each of SlotsOf(). Entries for free variables are ignored.
  std::vector<bool> null_stack = {};  // From the bottom to the top.

  bool operator==(const ResumePoint&) const = default;
};

// An object that a continuation needs in co_consts.
struct AddedConstant {
  enum class Kind : uint8_t {
    kNone,
    kInteger,
    kStateFactory,  // The caller's callable: see MakeSingleStep().
    kTable,         // A tuple of ints.
    kException,     // Any instance of an exception. It is raised and caught, and never changed.
    kMethodBinder,  // A callable that makes `(self, function)` a bound method, and gives `(callable)` back.
  };
  Kind kind = Kind::kNone;
  int value = 0;                // For kInteger.
  std::vector<int> table = {};  // For kTable.
};

struct Continuation {
  // All but the constants replace their counterparts in the original code object.
  CodeParts parts;
  // To be appended to the original constants.
  std::vector<AddedConstant> added_constants;
  // Original instruction `i` is instruction `i + instruction_shift` of `parts`, and slot `s` is `s + slot_shift`.
  // The state arrives in the first parameter's slot, so only a function without one needs a new slot.
  int instruction_shift = 0;
  int slot_shift = 0;
  // For a single step: the state at each instruction that can follow, the handler last. Which values are NULL is known
  // beforehand, because a stepped method load always yields NULL and the bound attribute.
  std::vector<ResumePoint> successors;
};

// Code that runs the frame from `point` to its end.
//
// A slot may be passed as NULL although it was bound; reading it then raises UnboundLocalError. Returns Unimplemented
// for generators, coroutines, and module and class bodies. Returns InvalidArgument if `point` lies before the first
// kResume, is unreachable, disagrees with AnalyzeStack(), or leaves out a cell that is live.
absl::StatusOr<Continuation> MakeContinuation(const Code& code, const ResumePoint& point);

// Code that runs only the instruction at `point` and returns `factory(index, state)`, where `factory` is the
// kStateFactory constant and `index` is that of one of `successors`. If the instruction raises into one of the frame's
// handlers, that is a successor too. If it returns or raises out of the frame, so does the code: the factory should
// therefore return something that the frame itself cannot. Fails as MakeContinuation() does, except that any
// instruction of a generator but a yield can be stepped, by code that is a plain function.
absl::StatusOr<Continuation> MakeSingleStep(const Code& code, const ResumePoint& point);

}  // namespace dynamo::bytecode
