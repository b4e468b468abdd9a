// Between instructions and CPython's words, where they are not one to one. Some words hold two instructions, and some
// instructions take several words.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "bytecode/instruction.h"
#include "bytecode/opcodes.h"

namespace dynamo::bytecode {

struct Reading {
  int word_count = 1;
  int main_word = 0;  // The one that does the work, and gives the instructions their position and handler.
  absl::InlinedVector<Instruction, 3> instructions = {};
};

// What the first words of `words` say, if anything. Control reaches all but the first only from the one before. A
// jump's `arg` is its distance from the end of the last word read.
std::optional<Reading> Read(Version version, std::span<const Word> words);

struct Spelling {
  absl::InlinedVector<Word, 3> words = {};  // A jump's is the last, and lacks its distance.
  int main_word = 0;
};

// Nothing if the version cannot say it. The words need at most one stack entry more than the instruction does.
std::optional<Spelling> Spell(Version version, const Instruction& in, bool jumps_backward);

}  // namespace dynamo::bytecode
