// A trial of the CUDA back end, on whichever libraries codegen::cuda::Libraries finds.
#pragma once

#include "absl/status/status.h"
#include "oracle/trial.h"

namespace dynamo::oracle {

// As RunTrial. The trial's `threads`, unless 0, is how many the device is taken to hold: a small number has small
// graphs scheduled as large ones are. A failed check leaves the process's CUDA context unusable.
absl::Status RunCudaTrial(const Trial& trial);

}  // namespace dynamo::oracle
