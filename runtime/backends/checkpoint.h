#pragma once

#include <Python.h>

#include <optional>
#include <vector>

#include "bridge/python/ref.h"
#include "bridge/torch/random_state.h"
#include "runtime/backends/compiled_graph.h"
#include "runtime/backends/footprint.h"
#include "runtime/backends/journal.h"
#include "runtime/backends/snapshot.h"

namespace dynamo::runtime {

// The state outside a graph before a run, kept so that a failed run can give way to eager. Needs the GIL.
class Checkpoint {
 public:
  // Saves the random state, if the graph draws from it, and opens a journal if it has use for one.
  explicit Checkpoint(const Footprint& footprint);

  // Also saves the contents and versions of the inputs that the graph writes. `data` is from Footprint::Locate.
  void SaveWrittenInputs(PyObject* const* passed, const InputData& data);

  // For a run that makes the recording's calls by other means than MakeCall().
  void WatchCustomOps(const tracer::Recording& recording);

  // A failure in a call before this position can be undone.
  int undo_limit() const;

  // Puts everything back. False, with nothing changed, if the autograd history of a view or a non-leaf has grown.
  bool Restore() const;

  // Ends a run that has failed with the Python error set: restores and clears the error if the run is `undoable` and
  // the error is an ordinary one, not a KeyboardInterrupt.
  RunResult Fail(bool undoable);

 private:
  struct SavedInput {
    bridge::Ref tensor;
    bridge::Ref version;  // Null for an inference tensor.
    bridge::Ref history;
    int input = 0;
    int64_t bytes = 0;
  };

  const Footprint& footprint_;
  bridge::RandomState random_state_;
  std::vector<SavedInput> saved_;
  Snapshot contents_;
  std::optional<Journal> journal_;
};

}  // namespace dynamo::runtime
