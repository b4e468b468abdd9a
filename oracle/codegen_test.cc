#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "codegen/compile.h"
#include "codegen/cuda/testing/double.h"
#include "oracle/arbitrary.h"
#include "oracle/trial.h"

namespace dynamo::oracle {
namespace {

class GeneratedCode : public testing::TestWithParam<codegen::Options> {
 protected:
  GeneratedCode() { codegen::cuda::testing::UseDoubleByDefault(); }
};

TEST_P(GeneratedCode, AgreesWithTheInterpreter) {
  EXPECT_TRUE(rc::check([] {
    const absl::Status status = RunTrialIsolated(*ArbitraryTrial(GetParam()));
    if (IsFailure(status)) RC_FAIL(std::string(status.message()));
    RC_PRE(status.ok());  // Shrinking can take a view out of bounds.
  }));
}

TEST_P(GeneratedCode, PassesTheTrialsThatOnceFailed) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("oracle/regressions")) {
    std::stringstream text;
    text << std::ifstream(entry.path()).rdbuf();
    absl::StatusOr<Trial> trial = ParseTrial(text.str());
    ASSERT_TRUE(trial.ok()) << entry.path() << ": " << trial.status();
    trial->options = GetParam();
    EXPECT_EQ(RunTrialIsolated(*trial), absl::OkStatus()) << entry.path();
    ++count;
  }
  EXPECT_GT(count, 0);
}

std::string NameOf(const testing::TestParamInfo<codegen::Options>& variant) {
  return variant.param.isa + "_" + std::to_string(variant.param.threads);
}

INSTANTIATE_TEST_SUITE_P(Host, GeneratedCode, testing::ValuesIn(HostVariants()), NameOf);
INSTANTIATE_TEST_SUITE_P(Emulated, GeneratedCode, testing::ValuesIn(CudaVariants()), NameOf);

}  // namespace
}  // namespace dynamo::oracle
