#pragma once

#include <Python.h>

#include "bridge/python/frame_hook.h"
#include "runtime/dynamo.h"

namespace dynamo::runtime {

// The frame hook of one compiled callable. For each frame it finds or makes a cache entry and runs it. After a graph
// break it alternates between CPython and further entries in a loop, so a frame that breaks a million times needs no
// more stack than one that breaks once.
class Evaluator final : public bridge::FrameHandler {
 public:
  // Frames of `root_code` are always tried; others pass the skip rules first. It may be null, and is not owned.
  Evaluator(CompileOptions options, const PyObject* root_code) : options_(std::move(options)), root_code_(root_code) {}

  PyObject* Evaluate(bridge::PendingFrame frame) override;
  PyObject* Resume(bridge::ResumingFrame frame) override;

  const CompileOptions& options() const { return options_; }

 private:
  CompileOptions options_;
  const PyObject* root_code_;
};

}  // namespace dynamo::runtime
