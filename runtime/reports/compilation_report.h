#pragma once

#include <Python.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "callbacks/compile_id.h"
#include "callbacks/metrics.h"
#include "runtime/cache.h"
#include "runtime/reports/compilation_log.h"
#include "runtime/reports/compilation_profile.h"
#include "runtime/reports/progress.h"
#include "tracer/trace.h"

namespace dynamo::runtime {

// Tells the logs, the counters and the metrics about one compilation, from its construction to its destruction. An
// exception that is pending at its destruction is the compilation's failure. No method changes the pending exception.
// Needs the GIL, the CompileLock and no frame hook.
class CompilationReport {
 public:
  struct Start {
    callbacks::CompileId id;
    std::string name;                // What the user has called the compiled region, if anything.
    int cache_size = 0;              // The entries that count toward this frame's recompile limit.
    int accumulated_cache_size = 0;  // All of the site's.
    std::vector<Miss> misses;        // The most recently used first. Empty unless this is a recompilation.
  };

  CompilationReport(const FrameAtSite& frame, const Start& start);
  ~CompilationReport();
  CompilationReport(const CompilationReport&) = delete;
  CompilationReport& operator=(const CompilationReport&) = delete;

  // Runs `work`, and adds its time to the phase of that name.
  void Time(std::string_view phase, absl::FunctionRef<void()> work);

  // What should follow the trace, or null.
  tracer::TraceObserver* observer() { return observer_.get(); }

  // Call it after the trace, whatever its outcome, and before the backend.
  void Traced(const tracer::Capture& capture);
  // Call it with the finished entry. `code` makes the code object that stands for it.
  void Built(const CacheEntry& entry, absl::FunctionRef<bridge::Ref()> code);
  // Call it if the frame is left to CPython with neither an entry nor an exception, as at a recompile limit.
  void GaveUp(std::string reason);

 private:
  void NoteFailure(PyObject* exception);

  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  CompilationLog log_;
  ProgressLine progress_;
  std::unique_ptr<tracer::TraceObserver> observer_;
  std::optional<CompilationProfile> profile_;
  callbacks::CompilationMetrics metrics_;
  callbacks::CompilationMetrics::Sizes sizes_;
};

// Forgets the recorded reasons for recompiling. Counters and metrics stay.
void ResetReports();

}  // namespace dynamo::runtime
