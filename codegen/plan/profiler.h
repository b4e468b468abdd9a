// The time that a plan spends in each launch.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "codegen/plan/contents.h"
#include "codegen/plan/plan.h"

namespace dynamo::codegen {

// Starts enabled if CDYNAMO_PROFILE=1, and then prints its report when it is destroyed or the process exits, whichever
// comes first. `launches` must outlive it. Thread-safe.
class Profiler {
 public:
  explicit Profiler(absl::Span<const Launch> launches);
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  bool enabled() const { return enabled_.load(std::memory_order_relaxed); }
  void SetEnabled(bool enabled);
  void Record(size_t launch, int64_t nanoseconds);

  std::vector<LaunchProfile> Totals() const;
  // Time per run, with launches of equal description added up and the costliest first.
  std::string Report() const;

 private:
  struct Total {
    std::atomic<int64_t> runs;
    std::atomic<int64_t> nanoseconds;
  };

  absl::Span<const Launch> launches_;
  std::vector<Total> totals_;
  std::atomic<bool> enabled_;
};

}  // namespace dynamo::codegen
