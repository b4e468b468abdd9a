// RapidCheck's view of graphs and trials.

#pragma once

#include <rapidcheck.h>

#include <optional>
#include <ostream>
#include <vector>

#include "codegen/compile.h"
#include "oracle/trial.h"

namespace dynamo::oracle {

// Each instruction set that this machine runs, with one thread and with several.
std::vector<codegen::Options> HostVariants();
// CUDA, for a device that is tiny, small, or as it really is.
std::vector<codegen::Options> CudaVariants();

// Trials of RandomGraph(), with more steps at greater sizes, that shrink through SmallerGraphs(). Unless `elements`
// says how large tensors get, most are small and a few are large enough to be blocked and split between threads.
rc::Gen<Trial> ArbitraryTrial(const codegen::Options& options, std::optional<int> elements = std::nullopt);

// How RapidCheck prints a counterexample: ready to save and give to run_graph.
std::ostream& operator<<(std::ostream& out, const Trial& trial);

}  // namespace dynamo::oracle
