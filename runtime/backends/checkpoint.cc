#include "runtime/backends/checkpoint.h"

#include <algorithm>
#include <optional>

#include "bridge/torch/autograd.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/tensors.h"

namespace dynamo::runtime {

using bridge::GetAttr;
using bridge::Ref;

Checkpoint::Checkpoint(const Footprint& footprint) : footprint_(footprint) {
  if (footprint.draws_random) random_state_ = bridge::RandomState::Capture();
  if (footprint.journaled) journal_.emplace(footprint.journal_copies);
}

void Checkpoint::SaveWrittenInputs(PyObject* const* passed, const InputData& data) {
  contents_ = Snapshot(footprint_, data);
  for (const int position : footprint_.written) {
    const bridge::ExceptionStash stash;
    const Footprint::Input& input = footprint_.inputs[position];
    PyObject* tensor = input.Tensor(passed);
    saved_.push_back({.tensor = Ref::Borrow(tensor),
                      .version = input.is_inference ? Ref() : GetAttr(tensor, "_version"),
                      .history = GetAttr(tensor, "grad_fn"),
                      .input = position,
                      .bytes = input.SpanBytes(data)});
  }
}

void Checkpoint::WatchCustomOps(const tracer::Recording& recording) {
  if (!journal_) return;
  for (const tracer::PythonCall& call : recording.calls) {
    if (call.op->is_custom) journal_->Watch(*call.op);
  }
}

int Checkpoint::undo_limit() const {
  const int first_lasting = journal_ ? Footprint::kNever : footprint_.first_external;
  return saved_.empty() ? std::min(first_lasting, footprint_.first_write) : first_lasting;
}

bool Checkpoint::Restore() const {
  static PyObject* const set_versions = bridge::TorchAttr("_C._autograd._unsafe_set_version_counter");
  const bridge::ExceptionStash stash;
  const auto has_same_history = [](const SavedInput& input) {
    return GetAttr(input.tensor.get(), "grad_fn").get() == input.history.get();
  };
  const auto can_restore = [&](const SavedInput& input) {
    return has_same_history(input) ||
           (input.history.get() == Py_None && GetAttr(input.tensor.get(), "_base").get() == Py_None);
  };
  if (!std::ranges::all_of(saved_, can_restore)) return false;
  for (const SavedInput& input : saved_) {
    if (!has_same_history(input)) bridge::CallMethod(input.tensor.get(), "detach_");
    if (const std::optional<void*> data = bridge::WritableData(input.tensor.get(), input.bytes);
        data && !contents_.CopyTo(input.input, *data))
      return false;
    bridge::Call(set_versions,
                 {bridge::NewTuple({input.tensor.get()}).get(), bridge::NewTuple({input.version.get()}).get()});
  }
  random_state_.Restore();
  return true;
}

RunResult Checkpoint::Fail(bool undoable) {
  // A hook on saved tensors would see them again, and a checkpoint's raises in order to stop early.
  if (footprint_.saves_tensors && bridge::HasSavedTensorHooks()) return RunResult::kRaised;
  if (!undoable || PyErr_ExceptionMatches(PyExc_Exception) == 0 || !Restore()) return RunResult::kRaised;
  bridge::DropException();
  if (journal_) journal_->HandOver();
  return RunResult::kRerunEagerly;
}

}  // namespace dynamo::runtime
