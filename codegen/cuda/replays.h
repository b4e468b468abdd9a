// Decides which runs of a plan are worth a CUDA graph, and keeps those graphs.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"

namespace dynamo::codegen::cuda {

// A CUDA graph has its addresses built in. A caching allocator soon hands a loop the same few sets of addresses over
// and over, so each set that keeps coming back gets graphs of its own. Thread-safe.
class Replays {
 public:
  // One for each stretch of launches between calls to the host. A null one is launched directly.
  using Graphs = std::vector<std::shared_ptr<void>>;

  // Notes a run with these addresses. Returns its graphs, which may just have come from `capture`, or null.
  std::shared_ptr<const Graphs> Find(const std::vector<void*>& addresses, absl::FunctionRef<Graphs()> capture);

 private:
  struct Entry {
    int runs = 0;
    int64_t last_run = 0;
    std::shared_ptr<const Graphs> graphs;
  };

  std::mutex mutex_;
  absl::flat_hash_map<std::vector<void*>, Entry> entries_;
  int64_t runs_ = 0;
  int64_t captures_ = 0;
  int64_t replays_ = 0;
};

}  // namespace dynamo::codegen::cuda
