#include "codegen/cpu/templates/winograd_plan.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

namespace dynamo::codegen::cpu {
namespace {

using graph::Size;

// With fewer, the transforms cost what they save.
constexpr int64_t kFewestChannels = 16;
// Each chunk transforms the weights again, and each job the patches. Larger ones would gain little for their memory.
constexpr int64_t kMostChunkPatches = 128;
constexpr int64_t kMostJobOutputs = 256;
constexpr int64_t kMostBlockChannels = 128;
// For one vector of channels of a patch, of outputs of a window, and of outputs of a patch.
constexpr double kInputCycles = 50;
constexpr double kWeightCycles = 64;  // Besides packing.
constexpr double kResultCycles = 30;

bool Applies(const ConvolutionProblem& problem) {
  const std::vector<int64_t> ones = {1, 1};
  const graph::Sizes& weight = problem.weight.sizes;
  return problem.input.data.dtype() == graph::DType::kF32 && problem.groups == 1 && problem.stride == ones &&
         problem.dilation == ones && weight[2] == 3 && weight[3] == 3 && problem.input.strides[1] == 1 &&
         std::min(weight[0].AsConstant().value_or(0), weight[1].AsConstant().value_or(0)) >= kFewestChannels;
}

double JobCycles(const WinogradPlan& plan, const StridedTensor& weight) {
  auto real = [](int64_t count) { return static_cast<double>(count); };
  const TileShape& tile = plan.tile;
  const int64_t channels = weight.sizes[1].constant();
  const double packing =
      kTaps * PackCycles(weight.strides[0], IsContiguousWindow(weight) ? 1 : weight.strides[1], tile.lanes);
  const int64_t patches = RoundUp(HintOf(plan.job_patches), tile.rows);
  const int64_t panels = CeilDiv(plan.job_outputs, tile.width());
  const int64_t blocks = CeilDiv(channels, plan.block_channels);
  return real(kPatchPixels * patches / tile.rows * panels * blocks) * tile.TileCycles(CeilDiv(channels, blocks)) +
         real(patches * CeilDiv(channels, tile.lanes)) * kInputCycles +
         real(CeilDiv(patches, plan.chunk_patches) * channels * panels * tile.vectors) * (kWeightCycles + packing) +
         real(patches * blocks * panels * tile.vectors) * kResultCycles;
}

}  // namespace

std::optional<WinogradPlan> PlanWinograd(const ConvolutionProblem& problem, const Machine& machine) {
  if (!Applies(problem)) return std::nullopt;
  const graph::Sizes patch_sizes = {problem.input.sizes[0], graph::CeilDiv(problem.result_sizes[0], 2),
                                    graph::CeilDiv(problem.result_sizes[1], 2)};
  const Size patches = graph::Product(patch_sizes);
  const int64_t outputs = problem.weight.sizes[0].constant();
  const int64_t channels = problem.weight.sizes[1].constant();
  const int64_t l2_elements = machine.target.l2_bytes / graph::ByteSize(graph::DType::kF32);
  const int64_t threads = std::max(machine.threads, 1);

  std::optional<WinogradPlan> best;
  for (const TileShape& tile : TileShapes(patches, outputs, graph::DType::kF32, machine.target)) {
    for (int64_t patch_splits = 1; patch_splits <= threads; ++patch_splits) {
      if (threads % patch_splits != 0) continue;
      WinogradPlan plan{.patch_sizes = patch_sizes, .tile = tile, .jobs = Jobs(1, 0, machine)};
      plan.job_patches = Share(patches, patch_splits, tile.rows);
      plan.job_outputs = EvenPiece(CeilDiv(outputs, threads / patch_splits), kMostJobOutputs, tile.lanes);
      // One panel of transformed weights takes a part of L2, and a chunk of transformed patches passes by it.
      plan.block_channels = EvenPiece(
          channels, std::clamp(l2_elements / 4 / (kPatchPixels * tile.width()), kFewestChannels, kMostBlockChannels),
          tile.lanes);
      plan.chunk_patches = EvenPiece(HintOf(plan.job_patches), kMostChunkPatches, tile.rows);
      plan.jobs = Jobs(PieceCount(patches, plan.job_patches) * CeilDiv(outputs, plan.job_outputs),
                       JobCycles(plan, problem.weight), machine);
      if (!best || plan.jobs.cycles < best->jobs.cycles) best = plan;
    }
  }
  best->jobs.count *= best->job_chunks();
  return best;
}

}  // namespace dynamo::codegen::cpu
