#include "graph/size.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <ostream>
#include <string>
#include <thread>
#include <vector>

#include "graph/graph.h"
#include "graph/text.h"

namespace dynamo::graph {

static void PrintTo(Size size, std::ostream* out) { *out << size.ToString(); }

namespace {

int Between(int low, int high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); }

// A simplified expression beside its unsimplified value at one point.
struct Sample {
  Size size;
  std::int64_t value;
};

std::int64_t Quotient(std::int64_t a, std::int64_t b) {
  return b == 0 ? 0 : static_cast<std::int64_t>(std::floor(static_cast<long double>(a) / b));
}

Sample Constant(int value) { return {value, value}; }

Sample RandomExpression(const std::vector<Sample>& symbols, int depth) {
  if (depth == 0) return Between(0, 4) == 0 ? Constant(Between(-9, 9)) : *rc::gen::elementOf(symbols);
  const Sample a = RandomExpression(symbols, depth - 1);
  const int choice = Between(0, 11);
  const bool by_constant = choice >= 5 && Between(0, 9) > 0;
  const Sample b = by_constant ? Constant(*rc::gen::element(2, 3, 4, 6, 8, 12, 24, 5, 1, 0, -1, -4))
                               : RandomExpression(symbols, Between(0, depth - 1));
  if (choice < 3) return {a.size + b.size, a.value + b.value};
  if (choice == 3) return {a.size - b.size, a.value - b.value};
  if (choice == 4 && Between(0, 1) == 0) return {Min(a.size, b.size), std::min(a.value, b.value)};
  if (choice == 4) return {Max(a.size, b.size), std::max(a.value, b.value)};
  if (choice < 8) return {a.size * b.size, a.value * b.value};
  if (choice < 10) return {FloorDiv(a.size, b.size), Quotient(a.value, b.value)};
  return {Mod(a.size, b.size), b.value == 0 ? 0 : a.value - (Quotient(a.value, b.value) * b.value)};
}

std::vector<Sample> RandomSymbols(char family) {
  std::vector<Sample> symbols;
  for (int i = 0; i < 3; ++i) {
    const int low = Between(0, 3) == 0 ? Between(-5, 5) : 0;
    const int high = low + *rc::gen::element(1, 2, 3, 5, 7, 11, 23, 47);
    const Range range{low, Between(0, 9) == 0 ? Range().max : high};
    symbols.push_back({Size::Symbol(family, i, range), Between(low, high)});
  }
  return symbols;
}

std::int64_t ValueAt(Size size, const std::vector<Sample>& symbols) {
  return size.Evaluate([&](const Atom& symbol) { return symbols[symbol.index].value; });
}

RC_GTEST_PROP(Size, SimplifyingKeepsTheValueWithinTheRange, ()) {
  const std::vector<Sample> symbols = RandomSymbols('i');
  const Sample sample = RandomExpression(symbols, Between(1, 6));
  RC_LOG() << sample.size.ToString();
  RC_ASSERT(ValueAt(sample.size, symbols) == sample.value);
  RC_ASSERT(sample.size.range().min <= sample.value);
  RC_ASSERT(sample.size.range().max >= sample.value);
}

RC_GTEST_PROP(Size, SubstitutingKeepsTheValue, ()) {
  const std::vector<Sample> inner = RandomSymbols('i');
  std::vector<Sample> replacements;
  std::vector<Sample> outer;
  for (int i = 0; i < 2; ++i) {
    replacements.push_back(RandomExpression(inner, 2));
    outer.push_back({Size::Symbol('j', i, replacements[i].size.range()), replacements[i].value});
  }
  const Sample sample = RandomExpression(outer, 4);
  const Size composed = sample.size.Substitute([&](const Atom& symbol) { return replacements[symbol.index].size; });
  RC_ASSERT(ValueAt(composed, inner) == sample.value);
}

RC_GTEST_PROP(Size, ReadsBackFromText, ()) {
  const Size size = RandomExpression(RandomSymbols(kSizeFamily), Between(1, 5)).size;
  Graph graph;
  graph.AddNode(op::Iota{size}, {}, {TensorType{DType::kI64, {}}});
  const absl::StatusOr<Graph> parsed = Parse(ToString(graph));
  RC_LOG() << ToString(graph) << parsed.status();
  RC_ASSERT(parsed.ok());
  RC_ASSERT(parsed->nodes()[0].As<op::Iota>()->expression.ToString() == size.ToString());
}

// Random sizes whose product is that of `factors`.
Sizes Regroup(std::vector<int> factors) {
  Sizes sizes = {1};
  while (!factors.empty()) {
    const auto factor = factors.begin() + Between(0, static_cast<int>(factors.size()) - 1);
    if (Between(0, 1) == 0) sizes.push_back(1);
    sizes.back() *= *factor;
    factors.erase(factor);
  }
  return sizes;
}

RC_GTEST_PROP(Size, FlatteningUndoesUnflattening, ()) {
  const std::vector<int> factors = {2, 2, 2, 3, 3, 5, 7};
  const Sizes from = Regroup(factors);
  const Sizes through = Regroup(factors);
  const Size position = Dot(Coordinates(from), ContiguousStrides(from));
  const Size again = Dot(Unflatten(position, through), ContiguousStrides(through));
  RC_LOG() << ToString(from) << " through " << ToString(through);
  RC_ASSERT(again.ToString() == position.ToString());
}

TEST(Size, ConstantsFollowPython) {
  EXPECT_EQ(FloorDiv(-7, 2), -4);
  EXPECT_EQ(Mod(-7, 2), 1);
  EXPECT_EQ(Mod(7, -2), -1);
  EXPECT_EQ(CeilDiv(7, 2), 4);
  EXPECT_EQ(FloorDiv(7, 0), 0);
}

TEST(Size, ConstantsSaturate) {
  constexpr std::int64_t kMax = std::numeric_limits<std::int64_t>::max();
  EXPECT_EQ(Size(kMax) + 1, kMax);
  EXPECT_EQ(Size(kMax) * -4, Size::kMinConstant);
  EXPECT_TRUE(Size(std::numeric_limits<std::int64_t>::min()).is_constant());
  EXPECT_EQ(Min(kMax, -5), -5);
  EXPECT_EQ(Max(kMax, -5), kMax);
  EXPECT_EQ(Min(kMax, kMax - 1), kMax - 1);
}

TEST(Size, HasOneFormForEqualPolynomials) {
  const Size a = Size::Symbol('s', 0, {1, 100});
  const Size b = Size::Symbol('s', 1, {1, 100});
  EXPECT_EQ((a + b) * (a - b), (a * a) - (b * b));
  EXPECT_EQ(a + 3 - a, 3);
  EXPECT_EQ(((b * 2) + a - 1).ToString(), "s0 + 2*s1 - 1");
}

TEST(Size, UsesRangesToDivide) {
  const Size row = Size::Symbol('i', 0, {0, 9});
  const Size column = Size::Symbol('i', 1, {0, 3});
  const Size position = (row * 4) + column;
  EXPECT_EQ(FloorDiv(position, 4), row);
  EXPECT_EQ(Mod(position, 4), column);
  EXPECT_EQ(FloorDiv(position, 8), FloorDiv(row, 2));
  EXPECT_EQ(Mod(position, 8), (Mod(row, 2) * 4) + column);
  EXPECT_EQ(FloorDiv(FloorDiv(row, 2), 3), FloorDiv(row, 6));
  EXPECT_EQ((FloorDiv(row, 3) * 3) + Mod(row, 3), row);
  EXPECT_EQ(Min(column, 3), column);
  EXPECT_EQ(FloorDiv(row - 5, 3).ToString(), "((i0 + 1) // 3) - 2");
}

TEST(Size, ReportsHowItDependsOnASymbol) {
  const Size i = Size::Symbol('i', 0, {0, 99});
  const Size j = Size::Symbol('i', 1, {0, 99});
  const Size size = (i * 3) + FloorDiv(j, 2);
  EXPECT_EQ(size.CoefficientOf(i), 3);
  EXPECT_EQ(size.CoefficientOf(j), std::nullopt);
  EXPECT_FALSE(size.Substitute(j, 5).DependsOn(j));
  EXPECT_EQ(size.Symbols(), (std::vector{i, j}));
}

TEST(Size, ThreadsInternTheSameNodes) {
  std::vector<std::vector<Size>> built(4);
  std::vector<std::thread> threads;
  threads.reserve(built.size());
  for (std::vector<Size>& sizes : built) {
    threads.emplace_back([&sizes] {
      for (int i = 2; i < 3000; ++i) sizes.push_back(Mod(Size::Symbol('t', i, {0, 1 << 20}), i) + i);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::vector<Size>& sizes : built) EXPECT_TRUE(sizes == built[0]);
}

TEST(SizeTest, ProductsOfQuotientsOfDifferencesDoNotOverflow) {
  const Size image = Size::Symbol(kSizeFamily, 0, {2, (int64_t{1} << 31) - 1});
  const Size window = Size::Symbol(kSizeFamily, 1, {2, (int64_t{1} << 31) - 1});
  const Size side = FloorDiv(image - window, 2) + 1;
  EXPECT_EQ(side.ToString(), "((s0 - s1) // 2) + 1");
  EXPECT_EQ((side * side * side * 64).Evaluate([](const Atom& symbol) { return symbol.index == 0 ? 9 : 3; }), 4096);
}

}  // namespace
}  // namespace dynamo::graph
