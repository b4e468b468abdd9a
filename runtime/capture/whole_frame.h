// Captures a call as one graph, without running or caching it. Needs the GIL.
#pragma once

#include <Python.h>

#include <memory>
#include <span>
#include <vector>

#include "bridge/python/ref.h"
#include "runtime/capture/entry_view.h"
#include "tracer/trace.h"

namespace dynamo::runtime {

// Unlike a cache entry, it keeps the frame's values alive.
struct WholeFrame {
  guards::FrameValues frame() const { return {function.get(), PySequence_Fast_ITEMS(values.get())}; }
  std::span<const guards::SourceId> input_sources() const {
    return std::span(capture.gathered).last(capture.example_inputs.size());
  }
  bool has_ops() const { return capture.recording && capture.recording->call_count > 0; }

  bridge::Ref function;
  bridge::Ref code;
  bridge::Ref values;       // A tuple with one item per parameter.
  tracer::Capture capture;  // Its outcome is kReturns.
};

// Takes the CompileLock, and may be called under a frame hook. Returns null with an exception set: TorchRuntimeError if
// an op rejects its inputs, and Unsupported at a graph break or at any other exception of the program's.
std::shared_ptr<WholeFrame> CaptureWholeFrame(PyObject* function, PyObject* args, PyObject* kwargs);

// Its guards, as an entry that is in no cache and that has no graph. Null, with an exception set, on failure.
std::shared_ptr<EntryView> GuardsOf(const WholeFrame& whole);

}  // namespace dynamo::runtime
