#pragma once

#include <Python.h>

#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "bridge/python/ref.h"
#include "bridge/torch/modes.h"
#include "graph/aten/program.h"
#include "graph/size_context.h"
#include "tracer/recording/compound.h"
#include "tracer/recording/operator.h"
#include "tracer/recording/preview.h"
#include "tracer/recording/recording.h"
#include "tracer/recording/stand_in.h"

namespace dynamo::tracer {

// The growing program of a Recorder, and the stand-in for each of its tensors. Needs the GIL and leaves no Python error
// set. A failure is InvalidArgument where eager would raise, and Unimplemented where a graph cannot do what eager does.
class OpLog {
 public:
  explicit OpLog(const bridge::Modes& modes);

  graph::SizeContext& sizes() { return sizes_; }
  // See the Recorder's methods of this name.
  absl::StatusOr<bridge::Ref> AddInput(PyObject* tensor, const graph::aten::Layout* symbolic);
  absl::StatusOr<bridge::Ref> AddInput(const graph::aten::Tensor& metadata, Gradient gradient,
                                       bool is_inference = false);
  void SetLocation(std::string_view file, int line);
  // Whether the caller of the ops that follow is under autocast, which a dispatch handler cannot see.
  void SetAutocast(bool on_cpu, bool on_cuda) {
    cpu_autocast_ = on_cpu;
    cuda_autocast_ = on_cuda;
  }
  // Says that the ops that follow come from autograd, for those recorded so far.
  void BeginBackward() { in_backward_ = true; }

  // Records an op that reached the dispatch handler, and returns its result. A real tensor among the arguments is one
  // that PyTorch has just made from Python data, and becomes a constant.
  absl::StatusOr<bridge::Ref> Record(const Operator& op, PyObject* args, PyObject* kwargs);

  bool Owns(PyObject* stand_in) const { return ids_.contains(stand_in); }
  // Whether a call from position `first_call` on writes the storage of `stand_in`.
  bool WrittenSince(size_t first_call, PyObject* stand_in) const;
  // See CallResult::irreversible.
  bool IrreversibleSince(size_t first_call) const { return irreversible_end_ > first_call; }
  // Notes that `stand_in` has just come from `Tensor.data`, so that writes to it and its views escape version counting.
  absl::Status MarkUnversioned(PyObject* stand_in);

  // Refuses later writes to the storage of `stand_in`.
  void Freeze(PyObject* stand_in) { frozen_.push_back(TensorOf(stand_in).storage); }
  // Whether the ops that follow are in inference mode, which need not be the thread's real state.
  void SetInference(bool enabled) { inference_ = enabled; }
  bool inference() const { return inference_; }
  bool IsInference(PyObject* stand_in) const { return entries_[ids_.at(stand_in).index].inference; }

  const graph::aten::Tensor& TensorOf(PyObject* stand_in) const { return recording_.program.tensor(ids_.at(stand_in)); }
  // Whether a call from position `first_call` on made the storage of `stand_in`.
  bool MadeSince(size_t first_call, PyObject* stand_in) const;
  // See the Recorder's methods of these names.
  absl::StatusOr<Region> Outline(size_t first_call, absl::Span<PyObject* const> outputs);
  absl::StatusOr<std::vector<bridge::Ref>> RecordControlFlow(Compound::Kind kind, std::vector<Region> regions,
                                                             absl::Span<PyObject* const> leading);
  absl::StatusOr<std::vector<bridge::Ref>> RecordAutograd(PyObject* function, absl::Span<PyObject* const> stand_ins,
                                                          absl::Span<const Gradient> gradients);

  // See the Recorder's methods of these names.
  void SetRealInputs(Preview::RealInput real_input) { preview_.SetInputs(std::move(real_input)); }
  void MeasureSizes() { measures_sizes_ = true; }
  bridge::Ref PreviewOf(PyObject* stand_in);
  absl::StatusOr<graph::Size> MeasureItem(PyObject* stand_in);

  size_t call_count() const { return recording_.calls.size(); }
  bool UsesCuda() const { return recording_.program.FirstCudaDevice() != graph::aten::kCpu; }
  absl::StatusOr<Recording> Finish(absl::Span<PyObject* const> outputs);
  // Keeps every input and symbol, and fills in only the program, its calls and its outputs.
  Recording FinishAsItIs(absl::Span<const bridge::Ref> outputs);

 private:
  using TensorId = graph::aten::TensorId;
  using Result = graph::aten::Result;

  struct Entry {
    bridge::Ref stand_in;
    // Views inherit these.
    bool unversioned = false;
    bool inference = false;
    bool began_with_gradient = false;  // Only an input's counts.
  };
  // A call that is not in the program yet.
  struct Pending {
    graph::aten::Call call;
    PythonCall python;
    std::vector<Result> results;
    bridge::Ref structure;           // What the op returns, with a tensor or an Ellipsis for each result.
    int device = graph::aten::kCpu;  // Of its fresh results.
  };

  absl::StatusOr<bridge::Ref> AddConstant(PyObject* tensor);
  absl::StatusOr<bridge::Ref> LiftConstant(PyObject* tensor);
  absl::StatusOr<TensorId> IdOf(PyObject* tensor);
  absl::Status Bind(TensorId id, bridge::Ref stand_in, Entry traits);
  Entry FreshEntry() const { return {.inference = inference_}; }

  absl::StatusOr<Pending> ReadCall(const Operator& op, PyObject* args, PyObject* kwargs);
  absl::Status Infer(Pending& pending);
  absl::Status InferByProbing(Pending& pending);
  bool CanMeasure(const Operator& op) const;
  absl::Status InferByMeasuring(Pending& pending);
  // The arguments of an indexing op, with the positions that each mask selects in its place.
  absl::StatusOr<bridge::Ref> WithoutMasks(const Operator& op, PyObject* args);
  absl::Status Reallocate(Pending& pending, TensorId id, const graph::aten::Layout& layout);
  // Also notes in `call` whether they count as new versions.
  absl::Status CheckWrites(graph::aten::Call& call) const;
  void NoteIrreversible(const Pending& pending);
  absl::Status CheckNothingToSave(const graph::aten::Call& call) const;
  absl::StatusOr<bridge::Ref> Append(Pending pending);
  absl::StatusOr<std::vector<bridge::Ref>> AppendCompound(Compound compound, absl::Span<const TensorId> operands,
                                                          absl::Span<const Result> results,
                                                          absl::Span<const Gradient> gradients);

  bool NeedsGradients() const;
  std::vector<bool> RequiresGradByTensor() const;

  graph::SizeContext sizes_;
  const graph::SizeContext::Scope scope_{&sizes_};
  bool inference_;
  bool cpu_autocast_ = false;
  bool cuda_autocast_ = false;
  bool in_backward_ = false;
  bool measures_sizes_ = false;
  bool gave_input_history_ = false;
  size_t irreversible_end_ = 0;  // The position after the last irreversible call.
  Recording recording_;
  Preview preview_;
  std::vector<Entry> entries_;  // By TensorId.
  absl::flat_hash_map<PyObject*, TensorId> ids_;
  std::vector<graph::aten::StorageId> frozen_;
};

}  // namespace dynamo::tracer
