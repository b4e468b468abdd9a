#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <string>

#include "absl/status/status.h"
#include "codegen/compile.h"
#include "oracle/arbitrary.h"
#include "oracle/trial.h"

namespace dynamo::oracle {
namespace {

class GeneratedCode : public testing::TestWithParam<codegen::Options> {};

TEST_P(GeneratedCode, AgreesWithTheInterpreter) {
  EXPECT_TRUE(rc::check([] {
    const absl::Status status = RunTrialIsolated(*ArbitraryTrial(GetParam()));
    if (IsFailure(status)) RC_FAIL(std::string(status.message()));
    RC_PRE(status.ok());  // Shrinking can take a view out of bounds.
  }));
}

INSTANTIATE_TEST_SUITE_P(Host, GeneratedCode, testing::ValuesIn(HostVariants()), [](const auto& variant) {
  return variant.param.isa + "_" + std::to_string(variant.param.threads);
});

}  // namespace
}  // namespace dynamo::oracle
