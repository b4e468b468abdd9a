// Where to cut a forward pass for the sake of memory and communication. Each function gives the positions of the calls
// that begin a new piece, in ascending order.
#pragma once

#include <cstdint>
#include <vector>

#include "tracer/recording/recording.h"

namespace dynamo::runtime {

// An autograd node holds all that it saved and all its gradients at once, where eager trades one for the other op by
// op. These cuts keep that excess to a small share of the whole, and fall where few tensors cross them.
std::vector<int> MemoryBarriers(const tracer::Recording& recording);

// Cuts after which, counting from the last call backwards, the gradients of `bucket_bytes` of inputs are complete.
std::vector<int> BucketBarriers(const tracer::Recording& recording, int64_t bucket_bytes);

}  // namespace dynamo::runtime
