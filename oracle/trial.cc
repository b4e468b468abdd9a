#include "oracle/trial.h"

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "codegen/compile.h"
#include "codegen/plan/plan.h"
#include "graph/graph.h"
#include "graph/text.h"
#include "oracle/comparison.h"
#include "oracle/cuda_trial.h"
#include "oracle/guarded_buffer.h"
#include "oracle/input_data.h"
#include "oracle/interpreter.h"
#include "oracle/isolation.h"

namespace dynamo::oracle {
namespace {

using codegen::GuardPages;

// Trials take milliseconds, so only a hang comes near this.
constexpr unsigned kHangSeconds = 60;

constexpr std::string_view kHeader = "# data_seed=";

}  // namespace

absl::Status RunTrial(const Trial& trial) {
  if (absl::Status status = CheckInterpretable(trial.graph); !status.ok()) return status;
  if (trial.options.isa == kCudaIsa) return RunCudaTrial(trial);
  std::unique_ptr<codegen::Plan> plan;
  std::uint64_t seed = trial.data_seed;
  for (GuardedBuffer::Flush flush : {GuardedBuffer::Flush::kEnd, GuardedBuffer::Flush::kStart}) {
    const std::vector<Storage> inputs = RandomInputs(trial.graph, seed);
    const absl::StatusOr<Reference> reference = Interpret(trial.graph, inputs);
    if (!reference.ok()) return reference.status();
    // Only now is the graph known to stay in bounds.
    if (plan == nullptr) {
      absl::StatusOr<std::unique_ptr<codegen::Plan>> compiled = codegen::Compile(trial.graph, trial.options);
      if (!compiled.ok()) return absl::InternalError(absl::StrCat("not compiled: ", compiled.status().message()));
      plan = *std::move(compiled);
    }
    // Only the first way shows buffers that wrongly share a place in the arena.
    const GuardPages side = flush == GuardedBuffer::Flush::kStart ? GuardPages::kBefore : GuardPages::kAfter;
    for (GuardPages guard_pages : {GuardPages::kOff, side}) {
      plan->SetGuardPages(guard_pages);
      if (absl::Status status = ComparePlan(*plan, trial.graph, inputs, *reference, flush); !status.ok()) {
        return {status.code(),
                absl::StrCat(status.message(), "\nwith data seed ", seed, guard_pages == side ? " and guard pages" : "",
                             " in the plan\n", plan->Describe())};
      }
    }
    seed += 2;  // Another style of data.
  }
  return absl::OkStatus();
}

absl::Status RunTrialIsolated(const Trial& trial) {
  return RunIsolated([&] { return RunTrial(trial); }, kHangSeconds);
}

std::string ToString(const Trial& trial) {
  return absl::StrCat(kHeader, trial.data_seed, " isa=", trial.options.isa, " threads=", trial.options.threads, "\n",
                      ToString(trial.graph));
}

absl::StatusOr<Trial> ParseTrial(std::string_view text) {
  absl::StatusOr<graph::Graph> graph = graph::Parse(text);
  if (!graph.ok()) return graph.status();
  Trial trial{*std::move(graph), 0, {}};
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    if (!line.starts_with(kHeader)) continue;
    const std::vector<std::string_view> words = absl::StrSplit(line, absl::ByAnyChar(" ="));
    if (words.size() != 7 || !absl::SimpleAtoi(words[2], &trial.data_seed) ||
        !absl::SimpleAtoi(words[6], &trial.options.threads)) {
      return absl::InvalidArgumentError("the header must read `# data_seed=N isa=NAME threads=N`");
    }
    trial.options.isa = words[4];
  }
  return trial;
}

}  // namespace dynamo::oracle
