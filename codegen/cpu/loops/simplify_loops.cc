#include "codegen/cpu/loops/simplify_loops.h"

#include <algorithm>
#include <optional>
#include <vector>

namespace dynamo::codegen::cpu {
namespace {

using graph::Atom;
using graph::Size;
using graph::Sizes;

constexpr int kMaxSplits = 16;

struct Split {
  Size variable;
  int64_t inner_extent = 0;
};

std::optional<Split> FindSplit(Size index) {
  for (const graph::Term& outer : index.terms()) {
    const Atom& atom = *outer.atom;
    if (atom.kind == Atom::Kind::kSymbol) continue;
    if ((atom.kind == Atom::Kind::kFloorDiv || atom.kind == Atom::Kind::kMod) && atom.rhs.is_constant()) {
      for (const auto& [coefficient, term] : atom.lhs.terms()) {
        if (term->kind != Atom::Kind::kSymbol || atom.rhs.constant() % coefficient != 0) continue;
        const int64_t period = std::abs(atom.rhs.constant() / coefficient);
        const int64_t extent = Extent(term->self);
        if (period > 1 && period < extent && extent % period == 0) return Split{term->self, period};
      }
    }
    for (Size operand : {atom.lhs, atom.rhs}) {
      if (std::optional<Split> split = FindSplit(operand)) return split;
    }
  }
  return std::nullopt;
}

class LoopSimplifier {
 public:
  explicit LoopSimplifier(LoopNest& nest) : nest_(nest) {
    nest.ForEachLoopList([&](Sizes& loops) {
      for (Size variable : loops) next_name_ = std::max(next_name_, variable.AsAtom()->index + 1);
    });
  }

  bool SplitOne() {
    std::optional<Split> split;
    nest_.ForEachIndex([&](Size& index) {
      if (!split) split = FindSplit(index);
    });
    if (!split) return false;
    const Size outer = Fresh(Extent(split->variable) / split->inner_extent);
    const Size inner = Fresh(split->inner_extent);
    Replace(split->variable, outer * split->inner_extent + inner, {outer, inner});
    return true;
  }

  bool JoinOne() {
    std::vector<Sizes> lists;
    nest_.ForEachLoopList([&](Sizes& loops) { lists.push_back(loops); });
    for (const Sizes& loops : lists) {
      for (size_t k = 1; k < loops.size(); ++k) {
        if (!CanJoin(loops[k - 1], loops[k], lists)) continue;
        const Size joined = Fresh(Extent(loops[k - 1]) * Extent(loops[k]));
        Replace(loops[k - 1], 0, {});
        Replace(loops[k], joined, {joined});
        return true;
      }
    }
    return false;
  }

 private:
  Size Fresh(int64_t extent) { return LoopVariable(next_name_++, extent); }

  bool CanJoin(Size outer, Size inner, const std::vector<Sizes>& lists) {
    if (Contains(nest_.ordered, outer) != Contains(nest_.ordered, inner)) return false;
    bool joins = std::ranges::all_of(lists, [&](const Sizes& loops) {
      const auto at = std::ranges::find(loops, outer);
      return at == loops.end() ? !Contains(loops, inner) : at + 1 != loops.end() && at[1] == inner;
    });
    nest_.ForEachIndex([&](Size& index) {
      const std::optional<int64_t> step = joins ? index.CoefficientOf(inner) : std::nullopt;
      joins = step && index.CoefficientOf(outer) == *step * Extent(inner);
    });
    return joins;
  }

  // Puts `value` for `variable` in every index, and the loops `with` for its loop.
  void Replace(Size variable, Size value, const Sizes& with) {
    nest_.ForEachIndex([&](Size& index) { index = index.Substitute(variable, value); });
    const auto replace_loop = [&](Sizes& loops) {
      if (const auto at = std::ranges::find(loops, variable); at != loops.end()) {
        loops.insert(loops.erase(at), with.begin(), with.end());
      }
    };
    nest_.ForEachLoopList(replace_loop);
    replace_loop(nest_.ordered);
  }

  LoopNest& nest_;
  int next_name_ = 0;
};

}  // namespace

void SimplifyLoops(LoopNest& nest) {
  LoopSimplifier simplifier(nest);
  for (int splits = 0; splits < kMaxSplits && simplifier.SplitOne();) ++splits;
  while (simplifier.JoinOne()) {
  }
}

}  // namespace dynamo::codegen::cpu
