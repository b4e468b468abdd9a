#pragma once

#include <functional>

#include "runtime/cache.h"
#include "tracer/trace.h"

namespace dynamo::runtime {

// Hears of each capture that is about to become a cache entry, after the guard filter and before the backend. It is
// called with the GIL and the CompileLock, and with no frame hook.
class CaptureListener {
 public:
  virtual ~CaptureListener() = default;
  // Returning false, with an exception set, fails the compilation.
  virtual bool Captured(const FrameAtSite& frame, const CompileOptions& options, const tracer::Capture& capture) = 0;
};

// Under `replay_record_enabled`, this is called for a compilation that fails after its trace has begun. `error` is the
// exception that the user will get. It must leave none pending. Empty at first.
using FailureRecorder = std::function<void(const FrameAtSite& frame, const CompileOptions& options,
                                           const tracer::Capture& capture, PyObject* error)>;
inline FailureRecorder& TheFailureRecorder() {
  static auto* const recorder = new FailureRecorder;
  return *recorder;
}

}  // namespace dynamo::runtime
