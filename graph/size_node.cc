#include "graph/size_node.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "graph/size.h"

namespace dynamo::graph {
namespace {

constexpr std::uint64_t kNodeTag = std::uint64_t{1} << 63;

// Chains only ever grow, at their heads. That takes no lock, so a fork can never strand one.
constexpr int kBucketBits = 16;
constinit std::atomic<const SizeNode*> buckets[std::size_t{1} << kBucketBits] = {};

std::uint64_t Mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

std::uint64_t HashOf(Size size) { return size.is_constant() ? Mix(1, size.constant()) : SizeNode::Of(size).hash; }

// Finds the node that `matches`, or else adds one that `fill` has set up.
Size Intern(std::uint64_t hash, absl::FunctionRef<bool(const SizeNode&)> matches,
            absl::FunctionRef<void(SizeNode&)> fill) {
  std::atomic<const SizeNode*>& bucket = buckets[hash >> (64 - kBucketBits)];
  std::unique_ptr<SizeNode> fresh;
  const SizeNode* head = bucket.load(std::memory_order_acquire);
  do {
    for (const SizeNode* node = head; node != nullptr; node = node->next_in_bucket) {
      if (node->hash == hash && matches(*node)) return node->handle();
    }
    if (fresh == nullptr) {
      fresh = std::make_unique<SizeNode>();
      fresh->hash = hash;
      fill(*fresh);
    }
    fresh->next_in_bucket = head;
  } while (!bucket.compare_exchange_weak(head, fresh.get(), std::memory_order_acq_rel, std::memory_order_acquire));
  return fresh.release()->handle();
}

bool SameAtom(const Atom& a, const Atom& b) {
  const auto key = [](const Atom& atom) { return std::tie(atom.kind, atom.family, atom.index, atom.range); };
  return key(a) == key(b) && SameForm(a.lhs, b.lhs) && SameForm(a.rhs, b.rhs) && SameForm(a.extent, b.extent);
}

Range RangeOf(std::int64_t offset, std::span<const Term> terms) {
  Range range{offset, offset};
  for (const Term& term : terms)
    range = SumOf(range, ProductOf(term.atom->range, {term.coefficient, term.coefficient}));
  return range;
}

std::int64_t MultiplyBounds(std::int64_t a, std::int64_t b) {
  const auto unbounded = [](std::int64_t bound) { return bound == kNoLowerBound || bound == kNoUpperBound; };
  if (a == 0 || b == 0 || !(unbounded(a) || unbounded(b))) return SaturatingMultiply(a, b);
  return (a < 0) == (b < 0) ? kNoUpperBound : kNoLowerBound;
}

}  // namespace

std::int64_t SaturatingAdd(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (!__builtin_add_overflow(a, b, &sum)) return sum;
  return a < 0 ? kNoLowerBound : kNoUpperBound;
}

std::int64_t SaturatingMultiply(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (!__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) == (b < 0) ? kNoUpperBound : kNoLowerBound;
}

std::int64_t FloorQuotient(std::int64_t a, std::int64_t b) {
  if (b == 0 || b == -1) return SaturatingMultiply(a, b);
  return (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

std::int64_t FloorRemainder(std::int64_t a, std::int64_t b) {
  if (b == 0 || b == -1) return 0;
  const std::int64_t remainder = a % b;
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

Range SumOf(Range a, Range b) {
  return {a.min == kNoLowerBound || b.min == kNoLowerBound ? kNoLowerBound : SaturatingAdd(a.min, b.min),
          a.max == kNoUpperBound || b.max == kNoUpperBound ? kNoUpperBound : SaturatingAdd(a.max, b.max)};
}

Range ProductOf(Range a, Range b) {
  const auto [min, max] = std::minmax({MultiplyBounds(a.min, b.min), MultiplyBounds(a.min, b.max),
                                       MultiplyBounds(a.max, b.min), MultiplyBounds(a.max, b.max)});
  return {min, max};
}

const SizeNode& SizeNode::Of(Size size) {
  return *std::bit_cast<const SizeNode*>(static_cast<std::uint64_t>(size.bits_) & ~kNodeTag);
}

Size SizeNode::handle() const {
  Size size;
  size.bits_ = static_cast<std::int64_t>(std::bit_cast<std::uint64_t>(this) | kNodeTag);
  return size;
}

Size SizeNode::InternSum(std::int64_t offset, std::span<const Term> terms) {
  if (terms.empty()) return offset;
  if (offset == 0 && terms.size() == 1 && terms[0].coefficient == 1) return terms[0].atom->self;
  std::uint64_t hash = Mix(2, offset);
  for (const Term& term : terms) hash = Mix(Mix(hash, term.coefficient), HashOf(term.atom->self));
  return Intern(
      hash, [&](const SizeNode& node) { return node.offset == offset && std::ranges::equal(node.terms, terms); },
      [&](SizeNode& node) {
        node.offset = offset;
        node.terms.assign(terms.begin(), terms.end());
        node.range = RangeOf(offset, terms);
        for (const Term& term : terms) {
          const SizeNode& part = Of(term.atom->self);
          node.complexity = SaturatingAdd(node.complexity, part.complexity);
          node.varies |= part.varies;
          node.dynamic |= part.dynamic;
        }
      });
}

Size SizeNode::InternAtom(const Atom& atom) {
  if (atom.range.min >= atom.range.max) return atom.range.min;
  std::uint64_t hash = Mix(3, static_cast<std::uint64_t>(atom.kind));
  hash = Mix(Mix(hash, static_cast<unsigned char>(atom.family)), atom.index);
  hash = Mix(Mix(hash, HashOf(atom.lhs)), HashOf(atom.rhs));
  hash = Mix(Mix(hash, atom.range.min), atom.range.max);
  if (!atom.extent.is_constant()) hash = Mix(hash, HashOf(atom.extent));
  return Intern(
      hash, [&](const SizeNode& node) { return node.terms[0].atom == &node.atom && SameAtom(node.atom, atom); },
      [&](SizeNode& node) {
        node.atom = atom;
        node.atom.self = node.handle();
        node.terms = {{1, &node.atom}};
        node.range = atom.range;
        node.complexity = SaturatingAdd(SaturatingAdd(atom.lhs.complexity(), atom.rhs.complexity()), 1);
        const bool is_symbol = atom.kind == Atom::Kind::kSymbol;
        node.varies = is_symbol ? atom.family != kSizeFamily : !atom.lhs.is_fixed() || !atom.rhs.is_fixed();
        node.dynamic = is_symbol ? atom.family == kSizeFamily || !atom.extent.is_constant()
                                 : atom.lhs.is_dynamic() || atom.rhs.is_dynamic();
      });
}

bool Precedes(const Atom& a, const Atom& b) {
  const auto key = [](const Atom& atom) { return std::tuple(atom.kind, atom.family, atom.index, HashOf(atom.self)); };
  return key(a) < key(b);
}

bool Precedes(Size a, Size b) {
  return std::tuple(a.is_constant(), HashOf(a)) < std::tuple(b.is_constant(), HashOf(b));
}

Factors FactorsOf(const Atom& atom) {
  if (atom.kind != Atom::Kind::kProduct) return {&atom};
  Factors factors = FactorsOf(*atom.lhs.AsAtom());
  factors.push_back(atom.rhs.AsAtom());
  return factors;
}

void LinearForm::Add(Size size, std::int64_t scale) {
  offset_ = SaturatingAdd(offset_, SaturatingMultiply(size.offset(), scale));
  for (const Term& term : size.terms()) Add(Term{SaturatingMultiply(term.coefficient, scale), term.atom});
}

void LinearForm::Add(Term term) {
  if (term.coefficient == 0) return;
  Terms::iterator same = std::ranges::find(terms_, term.atom, &Term::atom);
  if (same == terms_.end()) {
    terms_.insert(std::ranges::find_if(terms_, [&](const Term& t) { return Precedes(*term.atom, *t.atom); }), term);
    return;
  }
  same->coefficient = SaturatingAdd(same->coefficient, term.coefficient);
  if (same->coefficient == 0) terms_.erase(same);
}

std::int64_t LinearForm::CoefficientOf(const Atom* atom) const {
  Terms::const_iterator term = std::ranges::find(terms_, atom, &Term::atom);
  return term == terms_.end() ? 0 : term->coefficient;
}

Range LinearForm::range() const { return RangeOf(offset_, terms_); }

Size LinearForm::Build() {
  while (JoinDigits() || JoinSymbolicDigits()) {
  }
  return SizeNode::InternSum(offset_, terms_);
}

}  // namespace dynamo::graph
