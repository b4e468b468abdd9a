// DistributedDataParallel reduces gradients bucket by bucket, each as soon as it is full. A graph that hands all its
// gradients over at once would keep that from overlapping the backward pass.
#pragma once

#include <vector>

#include "tracer/recording/recording.h"

namespace dynamo::runtime {

// Within the forward pass of such a module, and under `optimize_ddp`, the positions of the calls before which to cut a
// recording. Otherwise none. Logs them. Needs the GIL.
std::vector<int> CutsForGradientBuckets(const tracer::Recording& recording);

}  // namespace dynamo::runtime
