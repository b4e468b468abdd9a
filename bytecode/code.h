// A code object as plain data, encoded as CPython holds it and decoded. Constants stay with the caller: instructions
// refer to them by index.

#pragma once

#include <string>
#include <vector>

#include "bytecode/instruction.h"

namespace dynamo::bytecode {

// Bits of co_flags.
inline constexpr int kCodeOptimized = 0x1;
inline constexpr int kCodeNewLocals = 0x2;
inline constexpr int kCodeVarargs = 0x4;
inline constexpr int kCodeVarkeywords = 0x8;
inline constexpr int kCodeGenerator = 0x20;
inline constexpr int kCodeCoroutine = 0x80;
inline constexpr int kCodeAsyncGenerator = 0x200;

// All that describes a code object but its instructions, its constants and its own and its file's name.
//
// A frame's slots (CPython's "localsplus") are the locals, then the cells that are not also locals, then the free
// variables.
struct CodeInfo {
  int flags = kCodeOptimized | kCodeNewLocals;
  int first_line = 1;
  int arg_count = 0;  // Positional parameters, the positional-only ones included.
  int positional_only_count = 0;
  int keyword_only_count = 0;
  int constant_count = 0;                     // len(co_consts)
  std::vector<std::string> names = {};        // co_names
  std::vector<std::string> local_names = {};  // co_varnames
  std::vector<std::string> cell_names = {};   // co_cellvars
  std::vector<std::string> free_names = {};   // co_freevars
  Version version = Version::k312;
};

struct Slot {
  std::string name;
  bool is_cell = false;  // The frame creates a cell for it. A parameter can be one.
  bool is_free = false;  // It holds a cell of the function's closure.
};

// The frame's slots, in the order in which instructions number them.
std::vector<Slot> SlotsOf(const CodeInfo& info);

// The encoded form.
struct CodeParts {
  CodeInfo info = {};
  std::string code = {};             // co_code, which holds no specialised or instrumented opcodes
  std::string exception_table = {};  // co_exceptiontable
  std::string line_table = {};       // co_linetable
  int stack_size = 0;                // co_stacksize
};

// The decoded form.
struct Code {
  CodeInfo info = {};
  std::vector<Instruction> instructions = {};
};

// One numbered instruction a line, with its source line and handler.
std::string ToString(const Code& code);

}  // namespace dynamo::bytecode
