// Chooses whether a convolution can use Winograd's algorithm, and how to block it.
#pragma once

#include <cstdint>
#include <optional>

#include "codegen/cpu/templates/convolution.h"
#include "codegen/cpu/templates/tile.h"
#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {

// A patch is the 4 x 4 input pixels that a square of 2 x 2 results reads. The patches of all images are the rows of the
// products, and the outputs their columns.
inline constexpr int kPatchPixels = 16;
inline constexpr int kPatchResults = 4;
inline constexpr int kTaps = 9;

// Whether one output's weights lie in a single run, channel by channel.
inline bool IsContiguousWindow(const StridedTensor& weight) {
  return weight.strides[1] == kTaps && weight.strides[2] == 3 && weight.strides[3] == 1;
}

// From the outside in: a job has some patches and some outputs; a task is a chunk of its patches, and takes a
// block of channels at a time.
struct WinogradPlan {
  graph::Sizes patch_sizes;  // How many there are along the batch, the height and the width.
  TileShape tile;
  graph::Size job_patches;
  int64_t job_outputs;
  int64_t chunk_patches;  // Whole tiles.
  int64_t block_channels;
  Jobs jobs;  // Counts chunks, each of which is a task.

  graph::Size job_chunks() const { return graph::CeilDiv(job_patches, chunk_patches); }
};

// The plan with the lowest estimated time. None unless the window is 3 x 3 with steps of 1, and the input is
// channels-last f32.
std::optional<WinogradPlan> PlanWinograd(const ConvolutionProblem& problem, const Machine& machine);

}  // namespace dynamo::codegen::cpu
