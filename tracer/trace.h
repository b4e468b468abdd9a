// The tracer's entry point: from a frame's values to a graph, the guards that make it valid, and what to do after it.
#pragma once

#include <Python.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "bytecode/continuation.h"
#include "guards/guard_set.h"
#include "side_effects/replay.h"
#include "tracer/break_reason.h"
#include "tracer/number_history.h"
#include "tracer/recording/recording.h"
#include "tracer/trace_observer.h"
#include "tracer/trace_settings.h"

namespace dynamo::tracer {

// Imports what the tracer models. Call it once, after bridge::InitializeTorch(). Leaves no Python error set.
absl::Status Initialize();

struct TraceRequest {
  PyObject* function = nullptr;
  PyCodeObject* code = nullptr;
  // Null at the frame's start, where `values` are the arguments. Otherwise they are a continuation's state.
  const bytecode::ResumePoint* point = nullptr;
  std::span<PyObject* const> values;
  bool fullgraph = false;    // Report the first break instead of capturing up to it.
  bool last_chance = false;  // The recompile limit allows no further entry, so this one should be general.
  NumberHistory* history = nullptr;
  PyTypeObject* wrapper_type = nullptr;  // Its instances only forward calls to their `__wrapped__`.
  TraceSettings settings = {};
  TraceObserver* observer = nullptr;
};

struct Capture {
  enum class Outcome : uint8_t {
    kReturns,      // The replay gives the frame's result.
    kBreaks,       // The replay gives the frame's state at `resume`, where CPython must run one instruction.
    kEager,        // CPython must run the rest of the frame. Only `guards` and `report` are set.
    kRefused,      // There is a break where none may be, as under `fullgraph`. Only `guards` and `report` are set.
    kInterrupted,  // A Python exception, such as KeyboardInterrupt, is set.
  };

  Outcome outcome = Outcome::kEager;
  std::optional<BreakReport> report;
  guards::GuardSet guards;
  // What the guards gather: first the values that the replay loads, then the graph's inputs and symbols.
  std::vector<guards::SourceId> gathered;
  std::optional<Recording> recording;  // Empty if no tensor is computed.
  std::vector<bridge::Ref> example_inputs;
  side_effects::Replay replay;
  bytecode::ResumePoint resume;

  bool needs_fullgraph = false;              // It took a liberty that a trace without `fullgraph` would have broken at.
  std::vector<std::string> restart_reasons;  // Why each earlier attempt was abandoned.
  std::vector<std::string> mutated;          // The names of the existing objects that the replay changes.
  std::vector<bridge::Ref> traced_code;      // Each code object that the trace entered, once. The frame's own is first.
};

// Traces a frame without running it: no object that the program can reach is changed. Needs the GIL, and no frame hook
// on this thread.
Capture Trace(const TraceRequest& request);

}  // namespace dynamo::tracer
