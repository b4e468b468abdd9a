// The tables of a code object read back as they were written, also for positions that no compiler would give.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <optional>
#include <vector>

#include "bytecode/exception_table.h"
#include "bytecode/instruction.h"
#include "bytecode/line_table.h"

namespace dynamo::bytecode {
namespace {

int Below(int count) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, count)); }

// Near a point where the encoding changes its form or takes another digit.
int Number() { return *rc::gen::element(0, 0, 14, 30, 62, 78, 126, 4094, 262'142, 16'777'214) + Below(4); }

template <typename Make>
auto Runs(Make make) {
  std::vector<decltype(make())> units;
  for (int runs = Below(12); runs > 0; --runs) {
    const int length = *rc::gen::element(1, 1, 2, 8, 9, 64, 65);
    units.insert(units.end(), length, make());
  }
  return units;
}

RC_GTEST_PROP(Tables, PositionsReadBack, ()) {
  const int first_line = Number();
  int line = first_line;
  const std::vector<Position> positions = Runs([&line]() -> Position {
    if (Below(8) == 0) return {};
    line = Below(3) == 0 ? Number() : line + Below(4);
    const int end_line = Below(4) == 0 ? line + Number() : line;
    if (Below(8) == 0) return {line, end_line};
    const int column = Number();
    return {line, end_line, column, Below(2) == 0 ? column + Below(18) : Number()};
  });
  const auto decoded = DecodeLineTable(EncodeLineTable(positions, first_line), first_line, std::ssize(positions));
  RC_ASSERT(decoded.ok() && *decoded == positions);
}

RC_GTEST_PROP(Tables, HandlersReadBack, ()) {
  const std::vector<std::optional<Handler>> handlers = Runs([]() -> std::optional<Handler> {
    if (Below(3) == 0) return std::nullopt;
    return Handler{.target = Number(), .depth = Number(), .push_lasti = Below(2) == 0};
  });
  const auto decoded = DecodeExceptionTable(EncodeExceptionTable(handlers), std::ssize(handlers));
  RC_ASSERT(decoded.ok() && *decoded == handlers);
}

}  // namespace
}  // namespace dynamo::bytecode
