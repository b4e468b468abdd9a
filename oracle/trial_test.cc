// Shows that the oracle catches each kind of fault, by judging a plan against a slightly different graph.

#include "oracle/trial.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_replace.h"
#include "codegen/compile.h"
#include "graph/graph.h"
#include "graph/text.h"
#include "oracle/comparison.h"
#include "oracle/guarded_buffer.h"
#include "oracle/input_data.h"
#include "oracle/interpreter.h"
#include "oracle/isolation.h"

namespace dynamo::oracle {
namespace {

using ::testing::HasSubstr;

constexpr std::string_view kGraph = R"(# data_seed=1 isa=portable threads=2
%0: f32[20] = input() index=0 strides=[1]
%1: f32[20] = input() index=1 strides=[2]
%2: f32[20] = constant() value=3
%3: f32[20] = mul(%0, %2)
%4: f32[20] = exp(%3)
%5: bool[20] = lt(%1, %2)
check(%5)
%6: f32[] = call() id=1 operand_strides=[] result_strides=[[]] has_effects=true writes_outside=false
write_back(%2) input=1 offset=1 strides=[1]
output(%4) strides=[2]
)";

// The verdict on a plan that was compiled with `from` replaced by `to`.
std::string VerdictOnFault(std::string_view from, std::string_view to) {
  const auto compare = [&] {
    const graph::Graph graph = *graph::Parse(kGraph);
    const std::vector<Storage> inputs = RandomInputs(graph, static_cast<int>(DataStyle::kOrdinary));
    const auto plan = codegen::Compile(*graph::Parse(absl::StrReplaceAll(kGraph, {{from, to}})));
    if (!plan.ok()) return plan.status();
    return ComparePlan(**plan, graph, inputs, *Interpret(graph, inputs), GuardedBuffer::Flush::kEnd);
  };
  return RunIsolated(compare, 60).ToString();
}

TEST(Trial, SurvivesItsTextAndPasses) {
  const absl::StatusOr<Trial> trial = ParseTrial(kGraph);
  ASSERT_TRUE(trial.ok()) << trial.status();
  EXPECT_EQ(ToString(*trial), kGraph);
  EXPECT_EQ(RunTrialIsolated(*trial), absl::OkStatus());
  EXPECT_FALSE(ParseTrial("# data_seed=many").ok());
}

TEST(ComparePlan, CatchesWrongValues) {
  EXPECT_THAT(VerdictOnFault("value=3", "value=3.000003"), HasSubstr("output 0: "));
  EXPECT_THAT(VerdictOnFault("offset=1", "offset=2"), HasSubstr("storage of input 1: 2 of 39 elements are wrong"));
}

TEST(ComparePlan, CatchesWrongStatusesAndLostEffects) {
  EXPECT_THAT(VerdictOnFault("= lt(", "= gt("), HasSubstr("a check failed"));
  EXPECT_THAT(VerdictOnFault("has_effects=true", "has_effects=false"), HasSubstr("0 calls with effects ran, not 1"));
}

TEST(ComparePlan, CatchesStrayAccesses) {
  EXPECT_THAT(VerdictOnFault("output(%4) strides=[2]", "output(%4) strides=[1]"), HasSubstr("strayed"));
  EXPECT_THAT(VerdictOnFault("index=0 strides=[1]", "index=0 strides=[2]"), HasSubstr("crashed"));
  EXPECT_THAT(VerdictOnFault("input=1 offset=1", "input=0 offset=0"), HasSubstr("crashed"));
}

TEST(RunIsolated, ReportsAnEarlyExit) {
  EXPECT_EQ(RunIsolated([]() -> absl::Status { std::_Exit(3); }, 60), absl::AbortedError("exited with code 3"));
}

}  // namespace
}  // namespace dynamo::oracle
