// Runs random trials for a while, and prints each failure shrunk.

#include <rapidcheck.h>

#include <cstdint>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/status/status.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "codegen/compile.h"
#include "codegen/cuda/testing/double.h"
#include "oracle/arbitrary.h"
#include "oracle/trial.h"

ABSL_FLAG(double, seconds, 10, "How long to start new trials for.");
ABSL_FLAG(std::uint64_t, seed, 0, "The seed of the first trial. Each next one adds 1.");
ABSL_FLAG(int, size, 100, "How long graphs get: 0 is one or two moves, and 100 up to sixteen.");
ABSL_FLAG(std::optional<int>, elements, std::nullopt, "How large tensors get, instead of a mixture.");
ABSL_FLAG(std::string, isa, "", "Only this instruction set, instead of each that the machine runs; or `cuda`.");
ABSL_FLAG(int, max_failures, 5, "Stop after this many failures.");

namespace dynamo::oracle {
namespace {

void Report(const rc::Shrinkable<Trial>& failure, absl::Status status, std::uint64_t seed) {
  const auto still_fails = [&](const Trial& trial) {
    const absl::Status smaller = RunTrialIsolated(trial);
    if (smaller.code() != status.code()) return false;
    status = smaller;
    return true;
  };
  const Trial smallest = rc::shrinkable::findLocalMin(failure, still_fails).first;
  std::cout << "# Seed " << seed << " failed.\n";
  for (auto line : absl::StrSplit(status.message(), '\n', absl::SkipEmpty())) std::cout << "# " << line << "\n";
  std::cout << smallest << "\n" << std::flush;
}

int Fuzz() {
  const std::string isa = absl::GetFlag(FLAGS_isa);
  std::vector<codegen::Options> variants = isa == kCudaIsa ? CudaVariants() : HostVariants();
  if (!isa.empty()) {
    std::erase_if(variants, [&](const codegen::Options& options) { return options.isa != isa; });
  }
  if (variants.empty()) {
    std::cerr << "This machine does not run that instruction set.\n";
    return 2;
  }
  const std::optional<int> elements = absl::GetFlag(FLAGS_elements);
  if (elements.value_or(1) < 1 || absl::GetFlag(FLAGS_size) < 0) {
    std::cerr << "--elements must be positive, and --size not negative.\n";
    return 2;
  }
  const absl::Time deadline = absl::Now() + absl::Seconds(absl::GetFlag(FLAGS_seconds));
  int passed = 0;
  int failed = 0;
  std::uint64_t seed = absl::GetFlag(FLAGS_seed);
  do {
    const rc::Shrinkable<Trial> trial =
        ArbitraryTrial(variants[seed % variants.size()], elements)(rc::Random(seed), absl::GetFlag(FLAGS_size));
    const absl::Status status = RunTrialIsolated(trial.value());
    if (status.ok()) {
      ++passed;
    } else if (!absl::IsResourceExhausted(status)) {  // A graph that is too large to interpret shows nothing.
      ++failed;
      Report(trial, status, seed);
    }
    ++seed;
  } while (absl::Now() < deadline && failed < absl::GetFlag(FLAGS_max_failures));
  std::cout << passed << " passed, " << failed << " failed\n";
  return failed == 0 ? 0 : 1;
}

}  // namespace
}  // namespace dynamo::oracle

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("Compares generated code with the reference interpreter on random graphs.");
  absl::ParseCommandLine(argc, argv);
  dynamo::codegen::cuda::testing::UseDoubleByDefault();
  return dynamo::oracle::Fuzz();
}
