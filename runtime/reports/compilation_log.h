#pragma once

#include <Python.h>

#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "callbacks/compile_id.h"
#include "callbacks/metrics.h"
#include "runtime/cache.h"
#include "runtime/log.h"
#include "tracer/trace.h"

namespace dynamo::runtime {

// Why an entry did not serve a frame.
struct Miss {
  callbacks::CompileId id;
  std::string reason;
};

// "0/1: x == 3".
std::string ToString(const Miss& miss);

// What the loggers and the structured trace are told of one compilation. Each message starts with its id and its
// function, and is made only if somebody listens. Needs the GIL and no frame hook. Never fails.
class CompilationLog {
 public:
  CompilationLog(const FrameAtSite& frame, const callbacks::CompileId& id, const std::string& region_name);

  void Started(const FrameAtSite& frame, std::span<const Miss> misses) const;
  void Traced(const tracer::Capture& capture) const;
  void Built(const CacheEntry& entry, absl::FunctionRef<bridge::Ref()> new_code) const;
  void Ended(const callbacks::CompilationMetrics& metrics) const;
  void Profiled(const std::string& path) const;

 private:
  void Say(const char* topic, Level level, absl::FunctionRef<std::string()> text) const;
  void SayGraph(const tracer::Recording& recording) const;

  bridge::Ref code_;
  callbacks::CompileId id_;
  std::string title_;
};

}  // namespace dynamo::runtime
