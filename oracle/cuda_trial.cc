#include "oracle/cuda_trial.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "codegen/cuda/device.h"
#include "codegen/cuda/plan.h"
#include "oracle/comparison.h"
#include "oracle/cuda_runner.h"
#include "oracle/input_data.h"
#include "oracle/interpreter.h"

namespace dynamo::oracle {
namespace {

namespace cuda = codegen::cuda;

// The reference makes the updates of a scatter in order, which only a sum of integers does not show.
bool ShowsOrderOfUpdates(const graph::Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [&](const graph::Node& node) {
    const auto* scatter = node.As<graph::op::Scatter>();
    if (scatter == nullptr) return false;
    return scatter->accumulate ? IsFloat(graph.dtype(node.result())) : !scatter->indexed_dims.empty();
  });
}

// Out of range, a GPU saturates, as it does for PyTorch. The reference and the emulator convert as the host does.
bool ConvertsToIntegers(const graph::Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [&](const graph::Node& node) {
    const auto* pointwise = node.As<graph::op::Pointwise>();
    return pointwise != nullptr && pointwise->op == graph::ScalarOp::kCast && IsFloat(graph.dtype(node.operands[0])) &&
           IsInteger(graph.dtype(node.result()));
  });
}

}  // namespace

absl::Status RunCudaTrial(const Trial& trial) {
  const absl::StatusOr<std::unique_ptr<cuda::Device>> device =
      cuda::Device::Open(0, cuda::Libraries::Shared(), codegen::DiskCache());
  if (!device.ok()) return absl::InternalError(device.status().message());
  const bool is_emulated = (*device)->target().resident_threads <= 1024;  // The double has one multiprocessor.
  if (!is_emulated && ConvertsToIntegers(trial.graph)) return absl::ResourceExhaustedError("there is no reference");
  cuda::Options options = {.target = (*device)->target(),
                           .deterministic = trial.data_seed % 4 == 0 || ShowsOrderOfUpdates(trial.graph)};
  if (trial.options.threads > 0) options.target.resident_threads = trial.options.threads;

  std::unique_ptr<cuda::Plan> plan;
  // Only an arena shows buffers that wrongly share a place, and only separate buffers show one that is overrun.
  for (const bool is_second : {false, true}) {
    const std::uint64_t seed = trial.data_seed + (is_second ? 2 : 0);
    const std::vector<Storage> inputs = RandomInputs(trial.graph, seed);
    const absl::StatusOr<Reference> reference = Interpret(trial.graph, inputs);
    if (!reference.ok()) return reference.status();
    if (plan == nullptr) {
      absl::StatusOr<std::unique_ptr<cuda::Plan>> compiled = cuda::Plan::Compile(**device, trial.graph, options);
      if (!compiled.ok()) return absl::InternalError(absl::StrCat("not compiled: ", compiled.status().message()));
      plan = *std::move(compiled);
    }
    bool has_failed = false;
    const auto run = [&](Spans given, Spans results, codegen::Host& host) {
      absl::StatusOr<codegen::RunStatus> status = RunOnCuda(
          **device, *plan, {.input_offset = is_second ? 0 : 8, .separates_buffers = is_second}, given, results, host);
      has_failed = status.ok() && *status == codegen::RunStatus::kCheckFailed;
      return status;
    };
    if (const absl::Status status = CompareRun(run, trial.graph, inputs, *reference, GuardedBuffer::Flush::kStart);
        !status.ok()) {
      return {status.code(), absl::StrCat(status.message(), "\nwith data seed ", seed, " in the program\n",
                                          plan->program().Describe())};
    }
    if (has_failed) break;
  }
  return absl::OkStatus();
}

}  // namespace dynamo::oracle
