#include "tracer/break_reason.h"

#include <gmock/gmock.h>

namespace dynamo::tracer {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

TEST(BreakReasonTest, EachReasonHasItsOwnRowWithACauseAndARemedy) {
  int index = 0;
  for (const ReasonRow& row : ReasonTable()) {
    EXPECT_EQ(static_cast<int>(row.reason), index++) << row.name;
    EXPECT_FALSE(row.cause.empty() || row.remedy.empty()) << row.name;
  }
}

TEST(BreakReasonTest, AMessageHasTheDetailTheRemedyAndTheUsersLine) {
  const BreakReport report{
      .reason = Reason::kUnknownFunction, .detail = "print", .stack = {{"model.py", 12, "forward"}}};
  EXPECT_THAT(report.Message(), AllOf(HasSubstr("`print` is written in C"), HasSubstr("Remedy: Move it out"),
                                      HasSubstr("File \"model.py\", line 12, in forward")));
}

}  // namespace
}  // namespace dynamo::tracer
