// One differential test: a graph, run by the interpreter and as generated code.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "codegen/compile.h"
#include "graph/graph.h"

namespace dynamo::oracle {

// An instruction set of this name sends a trial to RunCudaTrial().
inline constexpr std::string_view kCudaIsa = "cuda";

struct Trial {
  graph::Graph graph;
  std::uint64_t data_seed = 0;
  codegen::Options options;
};

// Compiles the graph and runs it on two sets of random inputs, against the guard page at each end in turn. Each set
// is run over the plan's arena, and again with guard pages for the intermediate buffers too. With an even seed, it is
// also compiled with constant inputs. The result is Internal if the plan differs from the reference or the graph was
// refused. Any other error means that the graph cannot be interpreted.
absl::Status RunTrial(const Trial& trial);

// The same in a child process, so that a crash or a hang is an Aborted error. The calling process must have one thread,
// and so must never compile anything itself.
absl::Status RunTrialIsolated(const Trial& trial);

// Whether the status of a trial shows a fault in the code generator.
inline bool IsFailure(const absl::Status& status) { return absl::IsInternal(status) || absl::IsAborted(status); }

// The graph's text form, after a line such as "# data_seed=7 isa=avx2 threads=4". Reading does not need that line.
std::string ToString(const Trial& trial);
absl::StatusOr<Trial> ParseTrial(std::string_view text);

}  // namespace dynamo::oracle
