#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/functional/function_ref.h"
#include "bridge/python/ref.h"
#include "callbacks/compile_id.h"

namespace dynamo::runtime {

// A `pstats` profile of one compilation. Each native phase is a function of the file "cdynamo". The Python functions
// that a phase calls show too, unless another profiler is running. Needs the GIL and no frame hook. Never fails.
class CompilationProfile {
 public:
  // `work` returns the seconds that it took.
  void Run(std::string_view phase, absl::FunctionRef<double()> work);

  // Writes a new file in the temporary directory, and returns its path, or else nothing.
  std::string Write(const callbacks::CompileId& id, double total_seconds) const;

 private:
  struct Phase {
    int runs = 0;
    double seconds = 0;
  };

  // A `pstats.Stats`, or null with an exception set.
  bridge::Ref Collect(double total_seconds) const;

  absl::btree_map<std::string, Phase> phases_;
  std::vector<std::pair<std::string, bridge::Ref>> profilers_;  // Each a `cProfile.Profile`, with its phase.
};

}  // namespace dynamo::runtime
