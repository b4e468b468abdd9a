#include "bytecode/assembler.h"

#include <cstdlib>
#include <utility>

#include "bytecode/cpython312.h"
#include "bytecode/exception_table.h"
#include "bytecode/line_table.h"
#include "bytecode/stack_analysis.h"

namespace dynamo::bytecode {
namespace {

// The units that an opcode and its EXTENDED_ARG prefixes take.
int WordUnits(int oparg) {
  int units = 1;
  while ((oparg >>= 8) != 0) ++units;
  return units;
}

struct Layout {
  std::vector<int> opargs;
  std::vector<int> starts;  // Each instruction's first unit, and then the number of units.
};

// A jump's length depends on the distances, which depend on the lengths. Both only grow from here, so this converges.
Layout LayOut(const std::vector<Instruction>& instructions) {
  const int count = static_cast<int>(instructions.size());
  Layout layout = {.opargs = std::vector<int>(count), .starts = std::vector<int>(count + 1)};
  for (int i = 0; i < count; ++i) {
    if (!HasTarget(instructions[i].op)) layout.opargs[i] = cpython312::PackArgument(instructions[i]);
  }
  for (bool grew = true; std::exchange(grew, false);) {
    for (int i = 0; i < count; ++i) {
      const Instruction& in = instructions[i];
      layout.starts[i + 1] = layout.starts[i] + (in.kw_names >= 0 ? WordUnits(in.kw_names) : 0) +
                             WordUnits(layout.opargs[i]) + cpython312::CacheUnitsOf(in.op);
    }
    for (int i = 0; i < count; ++i) {
      if (!HasTarget(instructions[i].op)) continue;
      const int distance = std::abs(layout.starts[instructions[i].target] - layout.starts[i + 1]);
      grew |= WordUnits(distance) != WordUnits(layout.opargs[i]);
      layout.opargs[i] = distance;
    }
  }
  return layout;
}

void WriteWord(std::string& bytes, uint8_t opcode, int oparg) {
  for (int shift = 8 * (WordUnits(oparg) - 1); shift >= 0; shift -= 8) {
    bytes += static_cast<char>(shift == 0 ? opcode : cpython312::kExtendedArg);
    bytes += static_cast<char>(oparg >> shift & 0xff);
  }
}

}  // namespace

absl::StatusOr<CodeParts> Assemble(const Code& code, std::vector<int>* offsets) {
  const absl::StatusOr<StackAnalysis> stack = AnalyzeStack(code);
  if (!stack.ok()) return stack.status();
  const Layout layout = LayOut(code.instructions);

  std::string bytes;
  std::vector<Position> positions;
  std::vector<std::optional<Handler>> handlers;
  if (offsets != nullptr) offsets->clear();
  for (size_t i = 0; i < code.instructions.size(); ++i) {
    const Instruction& in = code.instructions[i];
    if (in.kw_names >= 0) {
      WriteWord(bytes, cpython312::kKwNames, in.kw_names);
      positions.resize(bytes.size() / cpython312::kUnitBytes, in.kw_names_position);
    }
    WriteWord(bytes, cpython312::OpcodeOf(in.op), layout.opargs[i]);
    if (offsets != nullptr) offsets->push_back(static_cast<int>(bytes.size()) - cpython312::kUnitBytes);

    const size_t end = layout.starts[i + 1];
    std::optional<Handler> handler = in.handler;
    if (handler) handler->target = layout.starts[handler->target];
    bytes.resize(end * cpython312::kUnitBytes);
    positions.resize(end, in.position);
    handlers.resize(end, handler);
  }
  return CodeParts{.info = code.info,
                   .code = std::move(bytes),
                   .exception_table = EncodeExceptionTable(handlers),
                   .line_table = EncodeLineTable(positions, code.info.first_line),
                   .stack_size = stack->max_depth};
}

}  // namespace dynamo::bytecode
