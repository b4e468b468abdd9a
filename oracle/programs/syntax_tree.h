// A program as a tree of the grammar's forms.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "oracle/programs/grammar.h"

namespace dynamo::oracle::programs {

// A form with a child for each of its holes, or a block with a child for each statement.
struct Node {
  std::string_view sort;
  std::string_view form;
  Context needs = 0;
  std::vector<Node> children;
};

enum class Binding : std::uint8_t { kParameter, kGlobal, kCell };

struct Program {
  Node function;                                 // The function `f`, which is compiled.
  std::map<std::string_view, Node> definitions;  // At least those that the rest mentions.
  std::map<std::string_view, Binding> bindings;  // How `f` reaches variables; as parameters unless listed.
  Node history;                                  // A block.
  bool native = false;
  bool fullgraph = false;
};

// Text up to a hole, and the hole's name, which is empty at the end of the form.
struct Piece {
  std::string_view text;
  std::string_view hole;
};

std::vector<Piece> Pieces(std::string_view form);

// Whether a hole of this name is filled by a child, rather than while rendering.
bool HasChild(std::string_view hole);
bool IsBlock(std::string_view sort);

// The context of the children of a node of `sort`.
Context Inside(std::string_view sort, Context outside);

// Every group of `sort`, in the grammar's order. There is at least one.
const std::vector<const Group*>& GroupsOf(std::string_view sort);

using Names = std::set<std::string, std::less<>>;

// The identifiers in Python text. That of an attribute keeps its dot.
Names NamesIn(std::string_view text);

// The identifiers in all forms under `node`.
Names NamesIn(const Node& node);

}  // namespace dynamo::oracle::programs
