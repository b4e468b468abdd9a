#include "graph/text.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "graph/graph.h"
#include "graph/verifier.h"

namespace dynamo::graph {
namespace {

using ::testing::HasSubstr;

constexpr std::string_view kEveryPrimitive = R"(symbol s0 min=1 max=64
%0: f32[2, 2, 4, 4] = input() index=0 strides=[32, 1, 8, 2]
%1: i64[s0] = input() index=1 strides=[1]
%2: f32[2, 1, 3, 3] = constant() value=-0.1
%3: i64[6] = iota() expression=2*(c0 % 3) - 1
%4: f32[2, 2, 2, 4] = convolution(%0, %2) stride=[2, 1] padding=[1, 1] dilation=[1, 1] groups=2
%5: f32[2, 2, 2, 4] = attention(%4, %0, %0) scale=0.5 causal=true
%6: f32[2, 2, 2, 4] = matmul(%5, %0)
%7: f32[8] = reindex(%6) at=[0, 1, (c0 // 4), (c0 % 4)]
%8: f32[11] = pad(%7) low=[1] high=[2] value=-inf
%9: f32[19] = concat(%7, %8) dim=0
%10: f32[s0] = gather(%9, %1) at=[0] indexed_dims=[0]
%11: f32[8] = scatter(%7, %10, %1) at=[0] indexed_dims=[0] accumulate=true
%12: f32[8] = scan(%11) kind=prod dim=0
%13: i64[] = reduce(%12) kind=argmax dims=[0]
%14: bool[6] = cast(%3)
check(%14)
%15: complex64[2], %16: u8[] = call(%13) id=3 operand_strides=[[]] result_strides=[[1], []] has_effects=true writes_outside=false
write_back(%12) input=0 offset=8 strides=[2]
output(%15) strides=[1]
)";

TEST(Text, RoundTrips) {
  const absl::StatusOr<Graph> graph = Parse(kEveryPrimitive);
  ASSERT_TRUE(graph.ok()) << graph.status();
  EXPECT_TRUE(Verify(*graph).ok());
  EXPECT_EQ(ToString(*graph), kEveryPrimitive);
}

TEST(Text, AcceptsNamesCommentsAndAnyExpression) {
  const absl::StatusOr<Graph> graph = Parse("# Counts.\n  %count:i64[2*3] = iota() expression=c0//2*2+c0%2  # c0\n");
  ASSERT_TRUE(graph.ok()) << graph.status();
  EXPECT_EQ(ToString(*graph), "%0: i64[6] = iota() expression=c0\n");
}

std::string ErrorOf(const std::string& second_line) {
  return std::string(Parse("%x: f32[4] = input() index=0 strides=[1]\n" + second_line).status().message());
}

TEST(Text, ErrorsNameTheLineAndTheCause) {
  EXPECT_EQ(ErrorOf("%y: f32[4] = exp(%z)"), "line 2: %z is not defined");
  EXPECT_EQ(ErrorOf("%y: f32[5] = exp(%x)"), "line 2: exp gives f32[4], not f32[5]");
  EXPECT_THAT(ErrorOf("%x: f32[4] = exp(%x)"), HasSubstr("defined twice"));
  EXPECT_THAT(ErrorOf("%y: f33[4] = exp(%x)"), HasSubstr("not a dtype"));
  EXPECT_THAT(ErrorOf("%y: f32[4] = gelu(%x)"), HasSubstr("not an operation"));
  EXPECT_THAT(ErrorOf("%y: f32[4] = exp(%x) dim=1"), HasSubstr("the end of the line"));
  EXPECT_THAT(ErrorOf("%y: f32[4] = reindex(%x) at=[c1]"), HasSubstr("no coordinate c1"));
  EXPECT_THAT(ErrorOf("%y: f32[s0] = constant() value=1"), HasSubstr("not declared"));
  EXPECT_THAT(ErrorOf("%y: u8[] = constant() value=256"), HasSubstr("does not fit"));
  EXPECT_THAT(ErrorOf("%y: f32[" + std::string(100'000, '(')), HasSubstr("nested too deeply"));
}

TEST(Text, RefusesExpressionsThatWouldNotReadBackOrNotMultiplyOut) {
  const auto error = [](const std::string& start, std::string_view piece, int count) {
    std::string sizes = start;
    for (int i = 0; i < count; ++i) sizes += piece;
    const std::string symbols = "symbol s0 min=0 max=9\nsymbol s1 min=0 max=9\nsymbol s2 min=-9 max=9\n";
    return std::string(Parse(symbols + "%0: i64[" + sizes + "] = iota() expression=0").status().message());
  };
  EXPECT_THAT(error("s2", " * 4611686018427387904 * -4", 1), HasSubstr("too large"));
  EXPECT_THAT(error("s0", " % s2", 300), HasSubstr("too large"));
  EXPECT_THAT(error("1", ", s0 + s1 + s2 + 1", 300), HasSubstr("too large"));
  EXPECT_EQ(error("1", ", s0 + s1 + 1", 6), "");
}

TEST(Text, DamagedTextIsRefusedOrGivesAValidGraph) {
  for (std::size_t i = 0; i < kEveryPrimitive.size(); ++i) {
    for (const char* replacement : {"", "0", "9", "-", "]", ",", "\n", "4611686018427387904"}) {
      const std::string text = std::string(kEveryPrimitive).replace(i, 1, replacement);
      const absl::StatusOr<Graph> graph = Parse(text);
      ASSERT_TRUE(graph.ok() ? Verify(*graph).ok() : graph.status().message().starts_with("line ")) << text;
    }
  }
}

}  // namespace
}  // namespace dynamo::graph
