#include "codegen/loops/simplify_loops.h"

#include <algorithm>
#include <optional>
#include <vector>

namespace dynamo::codegen {
namespace {

using graph::Atom;
using graph::Size;
using graph::Sizes;

constexpr int kMaxSplits = 16;

struct Split {
  Size variable;
  Size inner_extent;
  Size outer_extent;
};

// Splits `variable` where `division` moves on to its next quotient, if that happens at even intervals.
std::optional<Split> SplitAtPeriod(Size variable, const Atom& division) {
  const std::optional<Size> stride = StrideAlong(division.lhs, variable);
  if (!stride) return std::nullopt;
  const std::optional<Size> period = ExactQuotient(division.rhs, HintOf(*stride) < 0 ? -*stride : *stride);
  if (!period || *period == 1 || !ProvablyLess(0, *period)) return std::nullopt;
  const std::optional<Size> count = ExactQuotient(ExtentOf(variable), *period);
  if (!count || *count == 1) return std::nullopt;
  return Split{variable, *period, *count};
}

std::optional<Split> FindSplit(Size index) {
  for (const graph::Term& outer : index.terms()) {
    const Atom& atom = *outer.atom;
    if (atom.kind == Atom::Kind::kSymbol) continue;
    if ((atom.kind == Atom::Kind::kFloorDiv || atom.kind == Atom::Kind::kMod) && atom.rhs.is_fixed()) {
      for (Size variable : atom.lhs.Variables()) {
        if (std::optional<Split> split = SplitAtPeriod(variable, atom)) return split;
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
    const Size outer = Fresh(split->outer_extent);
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
        const Size joined = Fresh(ExtentOf(loops[k - 1]) * ExtentOf(loops[k]));
        Replace(loops[k - 1], 0, {});
        Replace(loops[k], joined, {joined});
        return true;
      }
    }
    return false;
  }

 private:
  Size Fresh(Size extent) { return LoopVariable(next_name_++, extent); }

  bool CanJoin(Size outer, Size inner, const std::vector<Sizes>& lists) {
    if (Contains(nest_.ordered, outer) != Contains(nest_.ordered, inner)) return false;
    bool joins = std::ranges::all_of(lists, [&](const Sizes& loops) {
      const auto at = std::ranges::find(loops, outer);
      return at == loops.end() ? !Contains(loops, inner) : at + 1 != loops.end() && at[1] == inner;
    });
    nest_.ForEachIndex([&](Size& index) {
      const std::optional<Size> step = joins ? StrideAlong(index, inner) : std::nullopt;
      joins = step && StrideAlong(index, outer) == *step * ExtentOf(inner);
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

}  // namespace dynamo::codegen
