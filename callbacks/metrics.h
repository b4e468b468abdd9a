#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "callbacks/compile_id.h"

namespace dynamo::callbacks {

// What one compilation did and cost.
struct CompilationMetrics {
  struct Sizes {
    int guards = 0;
    int graph_ops = 0;
    int graph_nodes = 0;  // The ops, the inputs, and one for the outputs.
    int graph_inputs = 0;
  };
  struct Failure {
    std::string type;
    std::string reason;
    std::string user_file = {};  // Empty if no line of the user's is at fault.
    int user_line = 0;
  };

  CompileId id;
  std::string region_name;
  std::string function;
  std::string file;
  int first_line = 0;
  int cache_size = 0;
  int accumulated_cache_size = 0;
  std::optional<std::string> recompile_reason;
  std::vector<std::string> user_contexts;
  std::vector<std::string> restart_reasons;
  std::optional<Sizes> sizes;  // Set if it gave compiled code.
  std::optional<Failure> failure;
  double seconds = 0;
  std::optional<double> backend_seconds;
};

struct PhaseTimes {
  std::string name;
  std::vector<double> seconds;  // One for each time that it ran.
};

// The latest compilations, and the time that all have spent in each phase. Not thread-safe.
class MetricsLog {
 public:
  static constexpr size_t kKept = 64;

  void Add(CompilationMetrics metrics);
  void AddTime(std::string_view phase, double seconds);
  // The times stay.
  void ClearCompilations() { compilations_.clear(); }

  // In the order in which they ended.
  const std::deque<CompilationMetrics>& compilations() const { return compilations_; }
  // In the order in which they first ended.
  const std::vector<PhaseTimes>& phases() const { return phases_; }

 private:
  std::deque<CompilationMetrics> compilations_;
  std::vector<PhaseTimes> phases_;
};

}  // namespace dynamo::callbacks
