#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/cache/disk_cache.h"
#include "codegen/plan/frozen_plan.h"
#include "codegen/plan/plan.h"
#include "graph/graph.h"

namespace dynamo::codegen {

struct Options {
  // The instruction set to emit: "avx512", "avx2", ... Empty means the CDYNAMO_CPU_ISA environment variable if it is
  // set, and otherwise the best that this CPU has.
  std::string isa;
  // The number of threads to divide work for; 0 means the size of the pool that ParallelFor uses. Results never depend
  // on how many threads really run.
  int threads = 0;
  // The symbols s0, s1, ... of the graph's sizes, and for each the value to tune the code for.
  std::vector<graph::Size> symbols = {};
  std::vector<int64_t> hints = {};
  // Where machine code, and what `autotune` finds, is kept for other processes.
  DiskCache cache = {};
  // Times several blockings of each matmul and convolution. That takes some dozens of runs, and memory for a second set
  // of inputs.
  bool autotune = false;
};

// Compiles `graph` to machine code for this CPU. The plan keeps no reference to the graph. Thread-safe.
//
// Refuses, with a reason, a graph that is invalid (InvalidArgument), has a symbolic size that lacks a hint or is 0 for
// it, or has a check that can only run after an outside write (both Unimplemented).
absl::StatusOr<std::unique_ptr<Plan>> Compile(const graph::Graph& graph, const Options& options = {});

// The same, where the inputs for which `is_constant` holds keep their contents from run to run. None is written.
absl::StatusOr<std::unique_ptr<FrozenPlan>> CompileFrozen(const graph::Graph& graph, std::vector<bool> is_constant,
                                                          const Options& options = {});

}  // namespace dynamo::codegen
