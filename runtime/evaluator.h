#pragma once

#include <Python.h>

#include <cstdint>
#include <memory>

#include "bridge/python/frame_hook.h"
#include "runtime/cache.h"
#include "runtime/dynamo.h"

namespace dynamo::runtime {

// What decides the fate of the frames under one hook.
struct Policy {
  CompileOptions options = {};
  // Frames of this code are always tried; others pass the skip rules first. It may be null, and is not owned.
  const PyObject* root_code = nullptr;
  bool run_only = false;  // Any backend's entries are used, and nothing is compiled.
};

// The frame hook of one compiled callable. For each frame it finds or makes a cache entry and runs it. After a graph
// break it alternates between CPython and further entries in a loop, so a frame that breaks a million times needs no
// more stack than one that breaks once.
class Evaluator final : public bridge::FrameHandler {
 public:
  explicit Evaluator(Policy policy) : policy_(std::move(policy)) {}

  PyObject* Evaluate(bridge::PendingFrame frame) override;
  PyObject* Resume(bridge::ResumingFrame frame) override;

  const Policy& policy() const { return policy_; }

 private:
  Policy policy_;
};

// What the evaluators have done on this thread.
struct ThreadTally {
  uint64_t frames_served = 0;  // By an entry.
  const char* last_skip_reason = nullptr;
};
ThreadTally& ThisThreadsTally();

// Runs a frame to its end, starting with the graph and the replay of `entry`. If that is null or its guards fail,
// CPython runs it. At a site other than the start, `state` is the list of the frame's values.
bridge::Ref FinishFrame(const FrameAtSite& frame, const std::shared_ptr<CacheEntry>& entry, PyObject* state);

}  // namespace dynamo::runtime
