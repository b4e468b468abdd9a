#pragma once

#include <Python.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "guards/guard_set.h"
#include "tracer/break_reason.h"
#include "tracer/state/heap.h"
#include "tracer/state/lessons.h"
#include "tracer/trace_settings.h"

namespace dynamo::tracer {

class NumberHistory;
class Recorder;
class TraceObserver;

// The state of one attempt to trace a frame. An attempt changes nothing outside itself but PyTorch's modes, which its
// owner puts back. There are no snapshots: to stop earlier, the owner starts another attempt with a lower `cut`.
class Tracer {
 public:
  Tracer(guards::GuardSet& guards, Recorder& recorder, NumberHistory& history, Lessons& lessons)
      : guards(guards), recorder(recorder), history(history), lessons(lessons), heap(*this) {}

  // Ends the attempt at the current step of the compiled frame, or at the earlier step `at`.
  Failure Break(Reason reason, std::string detail = {}, std::optional<int64_t> at = std::nullopt);
  // Ends the attempt with the pending exception, such as KeyboardInterrupt, which the compiler's caller then gets.
  Failure Interrupt();
  // Once this is true every function fails, even if C code has swallowed the exception.
  bool stopped() const { return report.has_value() || static_cast<bool>(interruption); }
  // Sets the exception that carries a stop through C code.
  static Failure Unwind();

  guards::GuardSet& guards;
  Recorder& recorder;
  NumberHistory& history;
  Lessons& lessons;
  Heap heap;
  TraceSettings settings;
  TraceObserver* observer = nullptr;
  bool last_chance = false;  // The frame will not be compiled again, so break rather than guard what keeps changing.
  bool fullgraph = false;    // Models ask AvoidsBreaks() instead.
  bool needs_fullgraph = false;

  std::vector<Frame*> frames;      // The compiled frame first.
  int64_t step = 0;                // Counts the instructions of the compiled frame, not those of its callees.
  int64_t cut = -1;                // The step before which to stop.
  int64_t instructions = 0;        // Of all frames.
  int nesting = 0;                 // See Nesting.
  std::vector<Ref> resumed_stack;  // What was on the stack when a continuation took over.

  std::optional<BreakReport> report;
  int64_t break_step = 0;
  Ref interruption;

  Ref handled;                    // The exception that the traced code is handling.
  bool handling_outside = false;  // Whether the caller, or an earlier part of the frame, is handling one.
  std::vector<Ref> unfinished;    // The generators that would run code if they died now.
  std::vector<Ref> inputs;        // The tensors that the recorder was given, by its numbers.
  bool address_hashed = false;
  int allowed_depth = 0;             // The calls of functions under `allow_in_graph` that are being traced.
  size_t constant_calls = 0;         // How many of the lessons' it has used.
  std::vector<std::string> mutated;  // See Capture. Models add what the heap cannot name.

  // What each of the recorder's symbols stands for.
  struct Symbol {
    Ref value;            // A lazy int.
    std::string origin;   // Equal for sizes that are expected to stay equal, or empty.
    bool marked = false;  // The user has asked that it stay symbolic.
  };
  std::vector<Symbol> symbols;
  std::vector<graph::Size> measured_symbols;  // The guards give these their hints.
  absl::flat_hash_map<graph::Size, Ref, absl::Hash<graph::Size>, graph::SameFormAs> size_values;

  // A call that changes one of PyTorch's modes. It has been made for real, and is made again after the graph.
  struct ModeChange {
    Ref function;
    std::vector<Ref> arguments;
  };
  std::vector<ModeChange> mode_changes;
  int autocast_depth = 0;  // Relative to the start.

  // A call of a real function on traced values, which is made after the held-back writes.
  struct DeferredCall {
    Ref function;
    std::vector<Ref> arguments;
  };
  std::vector<DeferredCall> deferred_calls;
  // Objects that stand for a state which the trace has entered and replay cannot. If one is still here at the end, the
  // trace breaks where it was made.
  std::vector<Ref> open_scopes;

  // By class and name: the name, kept alive, and the attribute, or null if there is none.
  absl::flat_hash_map<std::pair<PyTypeObject*, PyObject*>, std::pair<Ref, Ref>> class_attributes;
  bool class_written = false;

  // Instances of this type only forward calls to their `__wrapped__`.
  PyTypeObject* wrapper_type = nullptr;
};

// Counts one level of the tracer's own recursion while it lives, which bounds its use of the C stack.
class Nesting {
 public:
  static Maybe<Nesting> Enter(Tracer& tracer);
  Nesting(Nesting&& other) noexcept : tracer_(std::exchange(other.tracer_, nullptr)) {}
  Nesting& operator=(Nesting&&) = delete;
  ~Nesting() {
    if (tracer_ != nullptr) --tracer_->nesting;
  }

 private:
  explicit Nesting(Tracer& tracer) : tracer_(&tracer) { ++tracer.nesting; }

  Tracer* tracer_;
};

}  // namespace dynamo::tracer
