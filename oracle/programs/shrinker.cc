#include "oracle/programs/shrinker.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <string_view>
#include <utility>
#include <vector>

#include "oracle/programs/grammar.h"
#include "oracle/programs/render.h"
#include "oracle/programs/syntax_tree.h"

namespace dynamo::oracle::programs {
namespace {

using Edit = std::vector<Node> (*)(const Node&);

// Whether each `break` is still in a loop, and each `yield` in a generator.
bool IsPlaced(const Node& node, Context context) {
  if ((node.needs & (kInLoop | kInGenerator) & ~context) != 0) return false;
  return std::ranges::all_of(node.children,
                             [&](const Node& child) { return IsPlaced(child, Inside(node.sort, context)); });
}

Node Simplest(std::string_view sort) {
  Node node{.sort = sort};
  if (IsBlock(sort)) return node;
  node.form = GroupsOf(sort).front()->forms.front();
  for (const Piece& piece : Pieces(node.form)) {
    if (HasChild(piece.hole)) node.children.push_back(Simplest(piece.hole));
  }
  return node;
}

// `block` with `count` statements from `start` replaced.
Node Splice(Node block, std::ptrdiff_t start, std::ptrdiff_t count, const std::vector<Node>& replacement) {
  const auto at = block.children.erase(block.children.begin() + start, block.children.begin() + start + count);
  block.children.insert(at, replacement.begin(), replacement.end());
  return block;
}

std::vector<Node> FewerStatements(const Node& node) {
  std::vector<Node> smaller;
  if (!IsBlock(node.sort)) return smaller;
  const std::ptrdiff_t size = std::ssize(node.children);
  for (std::ptrdiff_t count = size; count > 0; count /= 2) {
    for (std::ptrdiff_t start = size - count; start >= 0; start -= count)
      smaller.push_back(Splice(node, start, count, {}));
  }
  for (std::ptrdiff_t i = 0; i < size; ++i) {
    for (const Node& part : node.children[i].children) {
      if (IsBlock(part.sort)) smaller.push_back(Splice(node, i, 1, part.children));
    }
  }
  return smaller;
}

void AddDescendants(const Node& node, std::string_view sort, std::vector<Node>& found) {
  for (const Node& child : node.children) {
    if (child.sort == sort) found.push_back(child);
    AddDescendants(child, sort, found);
  }
}

std::vector<Node> SimplerExpressions(const Node& node) {
  if (node.sort == "Function") {
    Node plain = Simplest(node.sort);
    if (node.form == plain.form) return {};
    plain.children.front().children = node.children.front().children;
    return {plain};
  }
  for (const std::string_view sort : {"Definition", "Step", "Simple", "Compound"}) {
    if (node.sort == sort) return {};
  }
  if (IsBlock(node.sort)) return {};
  std::vector<Node> smaller;
  if (Node simplest = Simplest(node.sort); simplest.form != node.form) smaller.push_back(std::move(simplest));
  AddDescendants(node, node.sort, smaller);
  return smaller;
}

// The results of `edit` at any one place in `node`.
std::vector<Node> Anywhere(const Node& node, Edit edit) {
  std::vector<Node> smaller = edit(node);
  for (size_t i = 0; i < node.children.size(); ++i) {
    for (Node& child : Anywhere(node.children[i], edit)) smaller.emplace_back(node).children[i] = std::move(child);
  }
  return smaller;
}

void AddEdited(const Program& program, const Names& mentioned, Edit edit, std::vector<Program>& smaller) {
  for (Node& node : Anywhere(program.history, edit)) smaller.emplace_back(program).history = std::move(node);
  for (Node& node : Anywhere(program.function, edit)) {
    if (IsPlaced(node, 0)) smaller.emplace_back(program).function = std::move(node);
  }
  for (const auto& [name, definition] : program.definitions) {
    if (!mentioned.contains(name)) continue;
    for (Node& node : Anywhere(definition, edit)) {
      if (IsPlaced(node, 0)) smaller.emplace_back(program).definitions[name] = std::move(node);
    }
  }
}

}  // namespace

std::vector<Program> SmallerPrograms(const Program& program) {
  const Names mentioned = NamesIn(Render(program));
  std::vector<Program> smaller;
  if (program.native) smaller.emplace_back(program).native = false;
  if (program.fullgraph) smaller.emplace_back(program).fullgraph = false;
  AddEdited(program, mentioned, &FewerStatements, smaller);
  AddEdited(program, mentioned, &SimplerExpressions, smaller);
  const Names used = NamesIn(program.function);
  for (const auto& [variable, binding] : program.bindings) {
    if (used.contains(variable)) smaller.emplace_back(program).bindings.erase(variable);
  }
  return smaller;
}

}  // namespace dynamo::oracle::programs
