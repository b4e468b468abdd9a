// Answers questions about symbolic sizes by example, and remembers the answers as conditions.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "graph/size.h"

namespace dynamo::graph {

// The value of `size` when each symbol sN is `values[N]`. Saturates as constants do. Throws NotConstant if `size` has
// any other symbol.
std::int64_t EvaluateSymbolic(Size size, std::span<const std::int64_t> values);
inline std::int64_t Evaluate(Size size, std::span<const std::int64_t> values) {
  return size.is_constant() ? size.constant() : EvaluateSymbolic(size, values);
}

// A statement about sizes.
struct Condition {
  enum class Relation : std::uint8_t { kZero, kNonZero, kNonNegative };

  Size size;
  Relation relation = Relation::kZero;

  // False as well if the arithmetic overflows.
  bool HoldsFor(std::span<const std::int64_t> values) const;
  // Such as "s0 <= 512".
  std::string ToString() const;

  Condition operator!() const;
  friend bool operator==(const Condition& a, const Condition& b) {
    return SameForm(a.size, b.size) && a.relation == b.relation;
  }
  template <typename H>
  friend H AbslHashValue(H state, const Condition& condition) {
    return H::combine(std::move(state), condition.size, condition.relation);
  }
};

inline Condition Equal(Size a, Size b) { return {a - b, Condition::Relation::kZero}; }
inline Condition NotEqual(Size a, Size b) { return {a - b, Condition::Relation::kNonZero}; }
inline Condition LessEqual(Size a, Size b) { return {b - a, Condition::Relation::kNonNegative}; }
inline Condition Less(Size a, Size b) { return LessEqual(a + 1, b); }

// The symbols s0, s1, ..., a hint for each, and the conditions decided so far, all of which the hints satisfy. Whatever
// was derived from its answers holds for all values that satisfy conditions(). Not thread-safe.
//
//   SizeContext context;
//   const Size n = context.AddSymbol(12);
//   context.Decide(Less(n, 100));  // True, and conditions() now has "s0 <= 99".
class SizeContext {
 public:
  // What a tensor's size may be if it is symbolic. Ops treat the sizes 0 and 1 differently, so those stay constants.
  static constexpr Range kSizeRange = {2, (std::int64_t{1} << 31) - 1};

  // What answers `==`, Min() and Max() of sizes: the context, or as without one, their forms alone.
  enum class Comparisons : std::uint8_t { kDecided, kByForm };

  // Makes `context` the current one of this thread until it ends. Null suspends the current one.
  class Scope {
   public:
    explicit Scope(SizeContext* context, Comparisons comparisons = Comparisons::kDecided);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    SizeContext* outer_;
    Comparisons outer_comparisons_;
  };
  static SizeContext* Current();
  // The current one, unless comparisons go by form.
  static SizeContext* Comparing();

  SizeContext() = default;
  // `symbols` are s0, s1, ... in order.
  SizeContext(std::span<const Size> symbols, std::span<const std::int64_t> hints);

  // `hint` lies in `range`, which has several values.
  Size AddSymbol(std::int64_t hint, Range range = kSizeRange);
  // A symbol whose value is known only once the program has computed it. It stands in for no symbol that is known
  // sooner, and narrows the range of none.
  Size AddMeasuredSymbol(std::int64_t hint, Range range);
  // The number of the last measured symbol in `size`, or -1.
  int LastMeasured(Size size) const;
  std::span<const Size> symbols() const { return symbols_; }
  std::span<const std::int64_t> hints() const { return hints_; }
  // Whether `size` has no other symbols, such as coordinates. Hint(), Decide() and Specialize() require this.
  bool Covers(Size size) const;

  // Records nothing, so only choices that are valid for any value may depend on it.
  std::int64_t Hint(Size size) const { return Evaluate(size, hints_); }
  // Whether the ranges and the conditions so far imply `condition`. False means "not known". Records nothing.
  bool Prove(Condition condition) const { return Known(Normalize(condition)) == true; }
  // Whether `condition` holds for the hints. Records it, or its negation, unless that is already known.
  bool Decide(Condition condition);
  // Records that `size` equals its hint, and returns that.
  std::int64_t Specialize(Size size);
  // The same, for a caller that could not do with a symbol although the value need not be this one.
  std::int64_t Pin(Size size);
  // Whether Pin() made `symbol` a constant.
  bool IsPinned(Size symbol) const { return pinned_.contains(symbol.AsAtom()->index); }

  // `size` without the symbols that decided equalities have expressed by others.
  Size Simplify(Size size) const;
  // As Size::range(), but tighter: it knows the conditions, and that products grow with their factors.
  Range Bounds(Size size) const;

  std::span<const Condition> conditions() const { return conditions_; }

 private:
  Condition Normalize(Condition condition) const;
  std::optional<bool> Known(Condition normal) const;
  void Learn(Condition normal);
  void Replace(const Atom& symbol, Size replacement);

  std::vector<Size> symbols_;
  std::vector<std::int64_t> hints_;
  std::vector<Range> ranges_;       // Narrowed by the conditions.
  std::vector<Size> replacements_;  // The symbol itself, unless an equality has eliminated it.
  bool has_replacements_ = false;
  std::vector<Condition> conditions_;
  absl::flat_hash_set<int> pinned_;
  absl::flat_hash_set<int> measured_;
  absl::flat_hash_map<Condition, bool> answers_;  // By the question as it was asked, and by its normal form.
};

// The current context's Decide(). With none, or with other symbols, it throws NotConstant unless ranges settle it.
bool Holds(Condition condition);
// The current context's Prove(), or else what ranges show.
bool Provably(Condition condition);
// The current context's Hint(). With none, it throws NotConstant for a symbolic size.
std::int64_t HintOf(Size size);

}  // namespace dynamo::graph
