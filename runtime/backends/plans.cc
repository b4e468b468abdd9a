#include "runtime/backends/plans.h"

#include <algorithm>
#include <utility>

#include "bridge/torch/tensors.h"
#include "bridge/torch/thread_pool.h"
#include "codegen/compile.h"
#include "codegen/cpu/parallel_for.h"

namespace dynamo::runtime {
namespace {

// Below this, handing the GIL to a waiting thread and getting it back costs more than it frees.
constexpr double kSecondsWorthReleasingGil = 20e-6;

// Two pools of spinning threads would slow each other.
void ShareTorchThreadPool() {
  static constexpr codegen::cpu::ThreadPool kPool = {bridge::TorchThreadCount, bridge::TorchParallelFor};
  if (bridge::HasTorchThreadPool()) codegen::cpu::SetThreadPool(&kPool);
}

}  // namespace

absl::StatusOr<std::unique_ptr<codegen::Plan>> CompilePlan(const graph::Graph& graph,
                                                           std::span<const graph::Size> symbols,
                                                           std::span<const int64_t> hints) {
  ShareTorchThreadPool();
  PyThreadState* thread = PyEval_SaveThread();
  absl::StatusOr<std::unique_ptr<codegen::Plan>> plan =
      codegen::Compile(graph, {.symbols = {symbols.begin(), symbols.end()}, .hints = {hints.begin(), hints.end()}});
  PyEval_RestoreThread(thread);
  return plan;
}

bool IsWorthReleasingGil(const codegen::Plan& plan) { return plan.estimated_seconds() > kSecondsWorthReleasingGil; }

double RunsPerCompilation(const codegen::Plan& plan) {
  constexpr double kSecondsToCompileKernel = 10e-3;
  constexpr double kSecondsToCall = 1e-6;
  return kSecondsToCompileKernel * (plan.kernel_count() + 1) / (plan.estimated_seconds() + kSecondsToCall);
}

std::vector<LaunchTime> TakeLaunchTimes(codegen::Plan& plan) {
  std::vector<LaunchTime> times;
  for (codegen::LaunchProfile& launch : plan.Profile()) {
    times.push_back({std::move(launch.description), launch.is_host_call, launch.seconds});
  }
  plan.SetProfiling(false);
  return times;
}

bool Buffers::Allocate(graph::DType dtype, graph::SizeSpan sizes, graph::SizeSpan strides,
                       std::span<const int64_t> symbols) {
  const auto lengths = tracer::Constants(sizes, symbols);
  const auto steps = tracer::Constants(strides, symbols);
  tensors.push_back(bridge::NewTensor(static_cast<int>(dtype), lengths, steps));
  if (!tensors.back()) return false;
  const int64_t bytes = bridge::ElementSpan(lengths, steps) * ByteSize(dtype);
  addresses.push_back(bridge::ReadableData(tensors.back().get(), bytes).value_or(nullptr));
  return true;
}

std::vector<graph::aten::Tensor> OutputTensors(const graph::Graph& graph) {
  std::vector<graph::aten::Tensor> tensors;
  for (const graph::Output& output : graph.outputs()) {
    tensors.push_back({.dtype = graph.dtype(output.value),
                       .layout = {.sizes = graph.sizes(output.value), .strides = output.strides}});
  }
  return tensors;
}

std::vector<int> VersionBumps(const tracer::Recording& recording, const graph::aten::Lowered& lowered,
                              const std::vector<int>& view_calls) {
  std::vector<int> bumps;
  for (const auto& [input, count] : lowered.written_inputs) bumps.insert(bumps.end(), count, input);
  for (int position = 0; position < std::ssize(recording.calls); ++position) {
    const tracer::Operator& op = *recording.calls[position].op;
    if (!op.changes_metadata || op.name.starts_with("resize_")) continue;  // A recorded one keeps the sizes.
    if (std::ranges::binary_search(view_calls, position)) continue;
    bumps.push_back(tracer::InputBehind(recording.program, tracer::Operands(recording.program.calls()[position])[0]));
  }
  std::erase_if(bumps, [&](int input) { return input < 0 || recording.inputs[input].is_inference; });
  return bumps;
}

}  // namespace dynamo::runtime
