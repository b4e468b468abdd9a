// What fusion has to know of the machine.
#pragma once

#include <cstdint>

namespace dynamo::codegen {

struct FusionTarget {
  // Every large nest is left divisible among this many.
  int threads = 1;
  // A reduction runs inside the loops of another only if this many rows are left to share.
  int64_t rows_around_nested_reduction = int64_t{32} * threads;
  // Whether a scan or a colliding scatter may compute reductions.
  bool reduces_in_ordered_loops = true;
  // Whether a run gives up when a check fails, with its inputs as they were.
  bool recovers_from_checks = true;
  // Calls with this id or a higher one go to a library, and cannot fail.
  int64_t first_library_call = INT64_MAX;
};

}  // namespace dynamo::codegen
