#include "oracle/trial.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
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
#include "oracle/random.h"

namespace dynamo::oracle {
namespace {

using codegen::GuardPages;

// Trials take milliseconds, so only a hang comes near this.
constexpr unsigned kHangSeconds = 60;

constexpr std::string_view kHeader = "# data_seed=";

// Most inputs that are not written are taken for constants. Now and then the products are tuned too.
absl::Status RunFrozenTrial(const Trial& trial) {
  Random random(trial.data_seed);
  std::vector<bool> is_constant;
  is_constant.reserve(trial.graph.inputs().size());
  for (int input = 0; input < std::ssize(trial.graph.inputs()); ++input) {
    is_constant.push_back(!random.OneIn(3) &&
                          std::ranges::count(trial.graph.write_backs(), input, &graph::WriteBack::input) == 0);
  }
  codegen::Options options = trial.options;
  options.autotune = random.OneIn(4);
  const absl::StatusOr<std::unique_ptr<codegen::FrozenPlan>> frozen =
      codegen::CompileFrozen(trial.graph, is_constant, options);
  if (!frozen.ok()) return absl::InternalError(absl::StrCat("not compiled when frozen: ", frozen.status().message()));
  const auto run = [&](Spans inputs, Spans outputs, codegen::Host& host) -> absl::StatusOr<codegen::RunStatus> {
    std::vector<void*> given;
    std::vector<void*> results;
    std::ranges::transform(inputs, std::back_inserter(given), &std::span<std::byte>::data);
    std::ranges::transform(outputs, std::back_inserter(results), &std::span<std::byte>::data);
    const std::optional<codegen::OwnedBuffers> prepared = (*frozen)->Prepare(given);
    if (!prepared) return absl::InternalError("the constants were not prepared");
    given.insert(given.end(), prepared->addresses().begin(), prepared->addresses().end());
    return (*frozen)->plan().Run(given, results, &host);
  };
  const std::vector<Storage> inputs = RandomInputs(trial.graph, trial.data_seed);
  const absl::Status status =
      CompareRun(run, trial.graph, inputs, Interpret(trial.graph, inputs).value(), GuardedBuffer::Flush::kEnd);
  return {status.code(), absl::StrCat(status.message(), "\nin the frozen plan\n", (*frozen)->plan().Describe())};
}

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
  return trial.data_seed % 2 == 0 ? RunFrozenTrial(trial) : absl::OkStatus();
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
