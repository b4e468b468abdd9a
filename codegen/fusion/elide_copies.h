// Puts updates back in place.
//
// The graph is functional, so a scatter starts by copying its base, and a write-back ends by copying into its input.
// Where nothing could tell, the two buffers of such a copy become one, and updating a row of a cache costs one row.
#pragma once

#include "codegen/fusion/schedule.h"
#include "codegen/fusion/target.h"

namespace dynamo::codegen {

// Never has an input written before the last step that can fail.
void ElideCopies(Schedule& schedule, const FusionTarget& target);

}  // namespace dynamo::codegen
