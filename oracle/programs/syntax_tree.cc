#include "oracle/programs/syntax_tree.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/ascii.h"
#include "oracle/programs/grammar.h"

namespace dynamo::oracle::programs {
namespace {

bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

std::map<std::string_view, std::vector<const Group*>> IndexGroups() {
  std::map<std::string_view, std::vector<const Group*>> index;
  for (const std::span<const Group> table :
       {TensorGroups(), ValueGroups(), StatementGroups(), ModelGroups(), ProtocolGroups()}) {
    for (const Group& group : table) index[group.sort].push_back(&group);
  }
  return index;
}

}  // namespace

std::vector<Piece> Pieces(std::string_view form) {
  std::vector<Piece> pieces;
  for (size_t start = form.find('$'); start != std::string_view::npos; start = form.find('$')) {
    size_t end = start + 2;
    while (form[start + 1] != '#' && end < form.size() && absl::ascii_isalpha(form[end])) ++end;
    pieces.push_back({form.substr(0, start), form.substr(start + 1, end - start - 1)});
    form.remove_prefix(end);
  }
  pieces.push_back({form, {}});
  return pieces;
}

bool HasChild(std::string_view hole) {
  return !hole.empty() && hole != "#" && hole != "Call" && hole != "Locals" && hole != "Parameters";
}

bool IsBlock(std::string_view sort) { return sort == "Block" || sort == "Loop" || sort == "Body" || sort == "Gen"; }

Context Inside(std::string_view sort, Context outside) {
  if (sort == "Loop") return outside | kInLoop;
  if (sort == "Body") return outside & ~(kInLoop | kInGenerator);
  if (sort == "Gen") return (outside & ~kInLoop) | kInGenerator;
  return outside;
}

const std::vector<const Group*>& GroupsOf(std::string_view sort) {
  static const absl::NoDestructor kIndex(IndexGroups());
  return kIndex->at(sort);
}

Names NamesIn(std::string_view text) {
  Names names;
  for (const auto* at = text.begin(); at != text.end();) {
    const auto* start = std::find_if(at, text.end(), IsNameCharacter);
    at = std::find_if_not(start, text.end(), IsNameCharacter);
    if (start != at) names.emplace(start != text.begin() && start[-1] == '.' ? start - 1 : start, at);
  }
  return names;
}

Names NamesIn(const Node& node) {
  Names names = NamesIn(node.form);
  for (const Node& child : node.children) names.merge(NamesIn(child));
  return names;
}

}  // namespace dynamo::oracle::programs
