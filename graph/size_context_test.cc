#include "graph/size_context.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace dynamo::graph {
namespace {

std::vector<std::string> Texts(const SizeContext& context) {
  std::vector<std::string> texts;
  for (const Condition& condition : context.conditions()) texts.push_back(condition.ToString());
  return texts;
}

TEST(SizeContextTest, RecordsOnlyWhatItCannotProve) {
  SizeContext context;
  const Size batch = context.AddSymbol(3);
  const Size length = context.AddSymbol(12);
  EXPECT_TRUE(context.Decide(Less(length * 64, batch * length * 64)));
  EXPECT_FALSE(context.Decide(Equal(batch, 1)));
  EXPECT_FALSE(context.Decide(Less(512, length)));
  EXPECT_TRUE(context.Decide(Less(length, 600)));
  EXPECT_EQ(Texts(context), std::vector<std::string>{"s1 <= 512"});
}

TEST(SizeContextTest, AnEqualityEliminatesTheLaterSymbol) {
  SizeContext context;
  const Size a = context.AddSymbol(5);
  const Size b = context.AddSymbol(7);
  const Size c = context.AddSymbol(5);
  EXPECT_TRUE(context.Decide(Equal(a * b * 8, c * b * 8)));
  EXPECT_EQ(context.Simplify(c + 1).ToString(), "s0 + 1");
  EXPECT_EQ(Texts(context), std::vector<std::string>{"s0 == s2"});
}

TEST(SizeContextTest, AScopeAnswersForPlainOperators) {
  SizeContext context;
  const Size n = context.AddSymbol(5);
  EXPECT_FALSE(n == 5);
  EXPECT_THROW(n.constant(), NotConstant);
  const SizeContext::Scope scope(&context);
  EXPECT_TRUE(SameForm(Min(n, 8), n));
  EXPECT_FALSE(Coordinate(0, n) == 0);
  EXPECT_EQ((n * 2).constant(), 10);
  EXPECT_EQ(Texts(context), (std::vector<std::string>{"s0 <= 8", "s0 == 5"}));
}

TEST(SizeContextTest, AConditionThatOverflowsDoesNotHold) {
  SizeContext context;
  const Size n = context.AddSymbol(5);
  EXPECT_FALSE(Less(0, n * n * n).HoldsFor(std::array{std::int64_t{1} << 30}));
}

RC_GTEST_PROP(SizeContextTest, AnswersHoldWhereverTheConditionsDo, ()) {
  const auto pick = [](std::int64_t low, std::int64_t high) {
    return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1));
  };
  SizeContext context;
  const std::array symbols = {context.AddSymbol(pick(2, 6)), context.AddSymbol(pick(2, 6)),
                              context.AddSymbol(pick(-3, 3), {-100, 100})};
  const auto expression = [&] {
    const Size a = symbols[pick(0, 2)];
    const Size b = symbols[pick(0, 2)];
    const Size k = pick(1, 4);
    return std::array{a, k, a + k, a * b, a * k, FloorDiv(a, k), Mod(a, k), a - b}[pick(0, 7)];
  };
  std::vector<std::pair<Condition, bool>> answers;
  for (int i = 0; i < 4; ++i) {
    const Condition question{expression() - expression(), static_cast<Condition::Relation>(pick(0, 2))};
    answers.emplace_back(question, context.Decide(question));
    RC_ASSERT(answers.back().second == question.HoldsFor(context.hints()));
  }
  for (std::int64_t point = 0; point < std::int64_t{6} * 6 * 9; ++point) {
    const std::array values = {2 + (point % 6), 2 + (point / 6 % 6), (point / 36) - 4};
    if (!std::ranges::all_of(context.conditions(), [&](const Condition& c) { return c.HoldsFor(values); })) continue;
    for (const auto& [question, answer] : answers) {
      RC_ASSERT(question.HoldsFor(values) == answer);
      RC_ASSERT(Evaluate(context.Simplify(question.size), values) == Evaluate(question.size, values));
    }
  }
}

}  // namespace
}  // namespace dynamo::graph
