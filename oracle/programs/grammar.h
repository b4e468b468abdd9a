// The typed grammar of Python programs, as tables of forms.
//
// A form is Python text with holes. `$T` stands for any form of the sort `T`, so a program is well typed by
// construction. These holes are special:
//
//   $Block  Statements, alone on their line.       $Body  The statements of the `def` on the line above.
//   $Loop   The same, where `break` is allowed.    $Gen   The same, where `yield` is allowed.
//   $#      The depth of nesting, to tell names apart.
//   $Call   A call of the compiled function.       $Locals  The parameters of the compiled function.
//
// Forms need not track scopes: each variable has one type and is a global, and a parameter, a cell or a loop variable
// of the same name may hide it. A list is never empty, and a tensor's shape broadcasts with (2, 2, 3) and ends in 3.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace dynamo::oracle::programs {

// What the place of a hole allows.
using Context = std::uint32_t;
inline constexpr Context kInLoop = 1 << 0;
inline constexpr Context kInGenerator = 1 << 1;
inline constexpr Context kMayBreak = 1 << 2;        // Graph breaks.
inline constexpr Context kMayRound = 1 << 3;        // Ops whose results depend on how they are computed.
inline constexpr Context kMayCallLeaf = 1 << 4;     // Generated functions that call no others.
inline constexpr Context kMayCallHelpers = 1 << 5;  // All generated functions.

// Forms of one sort on one topic. The first group of a sort ends a recursion, and its first form is the simplest.
struct Group {
  std::string_view sort;
  int weight = 1;
  std::vector<std::string_view> forms;
  Context needs = 0;
};

// Module-level code, which a program holds if it mentions `name`. It may mention only earlier definitions.
struct Definition {
  std::string_view name;
  std::string_view form;
  Context allows = 0;
};

// Steps of a history that matter to code which mentions one of the names in `triggers`, or to all if there are none.
// A form without a `$Call` is followed by one.
struct Change {
  std::string_view triggers;
  std::vector<std::string_view> forms;
};

std::span<const Group> TensorGroups();
std::span<const Group> ValueGroups();
std::span<const Group> StatementGroups();
std::span<const Group> ModelGroups();
std::span<const Group> ProtocolGroups();
std::span<const Definition> Definitions();
std::span<const Change> Changes();

// The definitions that a function may take as parameters, keep in cells and assign.
std::span<const std::string_view> Variables();

}  // namespace dynamo::oracle::programs
