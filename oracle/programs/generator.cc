#include "oracle/programs/generator.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "oracle/programs/grammar.h"
#include "oracle/programs/syntax_tree.h"
#include "oracle/random.h"

namespace dynamo::oracle::programs {
namespace {

constexpr int kExpressionDepth = 2;
constexpr int kMaxNesting = 3;

class Generator {
 public:
  Generator(std::uint64_t seed, int size) : random_(seed), size_(size) {}

  Program Generate() {
    Program program;
    program.native = random_.OneIn(5);
    const bool breaks = random_.OneIn(3);
    program.fullgraph = !breaks && random_.OneIn(3);
    const Context context = (breaks ? kMayBreak : 0) | (program.native ? 0 : kMayRound);
    statements_left_ = random_.Between(1, 2 + (size_ / 12));
    program.function = Grow("Function", context | kMayCallLeaf | kMayCallHelpers, kExpressionDepth + 1);
    Names mentioned = NamesIn(program.function);
    for (const Definition& definition : Definitions() | std::views::reverse) {
      statements_left_ = random_.Between(1, 3);
      const Node& node = program.definitions[definition.name] =
          Fill({.sort = "Definition", .form = definition.form}, context | definition.allows, kExpressionDepth);
      if (!mentioned.contains(definition.name)) continue;
      for (const Node& child : node.children) mentioned.merge(NamesIn(child));
    }
    for (const std::string_view variable : Variables()) {
      if (random_.OneIn(3)) program.bindings[variable] = random_.Pick({Binding::kGlobal, Binding::kCell});
    }
    program.history = History(mentioned);
    return program;
  }

 private:
  // Each program leaves out some topics and dwells on others, so that rare forms meet.
  int Weight(const Group& group) {
    const auto [entry, added] = weights_.try_emplace(&group, 2 * group.weight);
    if (added && &group != GroupsOf(group.sort).front())
      entry->second = group.weight * random_.Pick({0, 0, 1, 2, 2, 8});
    return entry->second;
  }

  const Group& PickGroup(std::string_view sort, Context context) {
    const Group* picked = nullptr;
    int total = 0;
    for (const Group* group : GroupsOf(sort)) {
      const int weight = (group->needs & ~context) == 0 ? Weight(*group) : 0;
      total += weight;
      if (weight > 0 && random_.Below(total) < weight) picked = group;
    }
    return picked == nullptr ? *GroupsOf(sort).front() : *picked;
  }

  Node Grow(std::string_view sort, Context context, int depth) {
    if (IsBlock(sort)) return Block(sort, Inside(sort, context));
    const Group& group = depth <= 0 ? *GroupsOf(sort).front() : PickGroup(sort, context);
    return Fill({.sort = sort, .form = random_.PickFrom(group.forms), .needs = group.needs}, context, depth - 1);
  }

  Node Fill(Node node, Context context, int depth) {
    for (const Piece& piece : Pieces(node.form)) {
      if (HasChild(piece.hole)) node.children.push_back(Grow(piece.hole, context, depth));
    }
    return node;
  }

  // The outermost block of a function takes all the statements that the inner ones leave.
  Node Block(std::string_view sort, Context context) {
    Node block{.sort = sort};
    const int most = nesting_ == 0 ? statements_left_ : random_.Between(1, 3);
    ++nesting_;
    do {
      const bool compound = --statements_left_ > 0 && nesting_ <= kMaxNesting && random_.Below(5) < 2;
      block.children.push_back(Grow(compound ? "Compound" : "Simple", context, kExpressionDepth + 1));
    } while (std::ssize(block.children) < most && statements_left_ > 0);
    --nesting_;
    return block;
  }

  // Calls, each after one change or none. Guards are sealed by a call that finds its entry, so most changes follow one.
  Node History(const Names& mentioned) {
    std::vector<const Change*> relevant;
    for (const Change& change : Changes()) {
      const auto is_mentioned = [&](const std::string& name) { return mentioned.contains(name); };
      if (change.triggers.empty() || std::ranges::any_of(NamesIn(change.triggers), is_mentioned)) {
        relevant.push_back(&change);
      }
    }
    const Node call{.sort = "Step", .form = "$Call"};
    Node history{.sort = "Block", .children = {call}};
    for (int changes = random_.Between(1, 2 + (size_ / 25)); changes > 0; --changes) {
      for (int repeats = random_.Pick({0, 1, 1, 1, 2}); repeats > 0; --repeats) history.children.push_back(call);
      const std::string_view form = random_.PickFrom(random_.PickFrom(relevant)->forms);
      history.children.push_back(Fill({.sort = "Step", .form = form}, 0, 0));
      if (!absl::StrContains(form, "$Call")) history.children.push_back(call);
    }
    return history;
  }

  Random random_;
  int size_;
  int statements_left_ = 0;
  int nesting_ = 0;
  std::map<const Group*, int> weights_;
};

}  // namespace

Program RandomProgram(std::uint64_t seed, int size) { return Generator(seed, size).Generate(); }

}  // namespace dynamo::oracle::programs
