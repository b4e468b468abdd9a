#include "bytecode/assembler.h"

#include <cstdlib>
#include <utility>

#include "bytecode/exception_table.h"
#include "bytecode/line_table.h"
#include "bytecode/spelling.h"
#include "bytecode/stack_analysis.h"
#include "bytecode/validation.h"

namespace dynamo::bytecode {
namespace {

// The EXTENDED_ARG words that an argument needs.
int PrefixUnits(int oparg) {
  int units = 0;
  while ((oparg >>= 8) != 0) ++units;
  return units;
}

int UnitsOf(Version version, const Spelling& spelling) {
  int units = 0;
  for (const Word& word : spelling.words)
    units += PrefixUnits(word.oparg) + 1 + EncodingOf(version, word.opcode).cache_units;
  return units;
}

// Fills in the distances of jumps. Returns each instruction's first unit, and then the number of units. A jump's length
// depends on the distances, which depend on the lengths. Both only grow from here, so this converges.
std::vector<int> LayOut(const Code& code, std::vector<Spelling>& spellings) {
  std::vector<int> starts(spellings.size() + 1);
  for (bool grew = true; std::exchange(grew, false);) {
    for (size_t i = 0; i < spellings.size(); ++i) starts[i + 1] = starts[i] + UnitsOf(code.info.version, spellings[i]);
    for (size_t i = 0; i < spellings.size(); ++i) {
      if (!HasTarget(code.instructions[i].op)) continue;
      const int distance = std::abs(starts[code.instructions[i].target] - starts[i + 1]);
      grew |= PrefixUnits(distance) != PrefixUnits(std::exchange(spellings[i].words.back().oparg, distance));
    }
  }
  return starts;
}

// Returns the offset of its opcode.
int WriteWord(std::string& bytes, Version version, Word word) {
  for (int shift = 8 * PrefixUnits(word.oparg); shift >= 0; shift -= 8) {
    bytes += static_cast<char>(EncodingOf(version, shift == 0 ? word.opcode : Opcode::kExtendedArg).number);
    bytes += static_cast<char>(word.oparg >> shift & 0xff);
  }
  const int offset = static_cast<int>(bytes.size()) - kUnitBytes;
  bytes.append(size_t{EncodingOf(version, word.opcode).cache_units} * kUnitBytes, 0);
  return offset;
}

}  // namespace

absl::StatusOr<CodeParts> Assemble(const Code& code, std::vector<int>* offsets) {
  const absl::StatusOr<StackAnalysis> stack = AnalyzeStack(code);
  if (!stack.ok()) return stack.status();
  const Version version = code.info.version;
  std::vector<Spelling> spellings;
  spellings.reserve(code.instructions.size());
  for (int i = 0; i < std::ssize(code.instructions); ++i) {
    const Instruction& in = code.instructions[i];
    std::optional<Spelling> spelling = Spell(version, in, HasTarget(in.op) && in.target <= i);
    if (!spelling) return InstructionError(code, i, "does not exist in this version of CPython");
    spellings.push_back(*std::move(spelling));
  }
  const std::vector<int> starts = LayOut(code, spellings);

  std::string bytes;
  std::vector<Position> positions;
  std::vector<std::optional<Handler>> handlers;
  if (offsets != nullptr) offsets->clear();
  for (size_t i = 0; i < spellings.size(); ++i) {
    const Instruction& in = code.instructions[i];
    for (int k = 0; k < std::ssize(spellings[i].words); ++k) {
      const int offset = WriteWord(bytes, version, spellings[i].words[k]);
      if (offsets != nullptr && k == spellings[i].main_word) offsets->push_back(offset);
      positions.resize(bytes.size() / kUnitBytes, k == 0 && in.kw_names >= 0 ? in.kw_names_position : in.position);
    }
    std::optional<Handler> handler = in.handler;
    if (handler) handler->target = starts[handler->target];
    handlers.resize(starts[i + 1], handler);
  }
  return CodeParts{.info = code.info,
                   .code = std::move(bytes),
                   .exception_table = EncodeExceptionTable(handlers),
                   .line_table = EncodeLineTable(positions, code.info.first_line),
                   .stack_size = stack->max_depth + (version == Version::k312 ? 0 : 1)};  // See Spell().
}

}  // namespace dynamo::bytecode
