#pragma once

#include <Python.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "bridge/python/ref.h"
#include "graph/size_context.h"
#include "tracer/recording/compound.h"    // IWYU pragma: export
#include "tracer/recording/recordable.h"  // IWYU pragma: export
#include "tracer/recording/recording.h"
#include "tracer/recording/stand_in.h"  // IWYU pragma: export

namespace dynamo::tracer {

struct CallResult {
  enum class Kind : uint8_t {
    kReturned,
    kRaises,        // PyTorch rejected the arguments, as it most likely would in eager. Let CPython run the call.
    kUncapturable,  // The call needs real data, warns, or does something that a graph cannot express.
  };
  Kind kind = Kind::kReturned;
  // For kReturned, what the call returned, with stand-ins for tensors. A stand-in is the very object passed in
  // wherever eager would return its argument.
  bridge::Ref value;
  // A failure from here on could not give way to eager: it is a custom op that writes to a tensor, or it may fail after
  // autograd has recorded a write to an input.
  bool irreversible = false;
  // It was PyTorch's own code or a script that failed, perhaps only because that needs sizes to be constants.
  bool may_need_constant_sizes = false;
  std::string reason;  // For the other kinds.
};

// Turns calls of torch functions into a program of ATen ops. The functions run for real, on stand-ins: tensors that
// have metadata but no storage. A dispatch handler notes the ops that arrive and makes their results.
//
// Each op is recorded under the grad mode and autocast state of the moment, so the caller sets those for real as it
// goes (see bridge::ModeRestorer). Recording changes no real tensor and draws no random number. Every method needs the
// GIL and leaves no Python error set. After a call that did not return, the recorder can only be destroyed.
class Recorder {
 public:
  Recorder();
  ~Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  // Makes the stand-in for the next input; inputs are numbered from 0. The caller guards the TensorFacts of `tensor`
  // and adds each tensor object once. Keeps no reference to `tensor`. A failure adds no input and harms nothing.
  // With a `symbolic` layout, whose hints are the tensor's, the caller guards that in place of the sizes and strides.
  absl::StatusOr<bridge::Ref> AddInput(PyObject* tensor, const graph::aten::Layout* symbolic = nullptr);
  // The same without a real tensor.
  absl::StatusOr<bridge::Ref> AddInput(const graph::aten::Tensor& metadata, Gradient gradient);

  // The current context of this thread for as long as the recorder lives. The caller adds the symbols, and guards the
  // conditions.
  graph::SizeContext& sizes();

  // Names the user's line for the calls that follow.
  void SetLocation(std::string_view file, int line);

  // Calls `callable`, which satisfies IsRecordable(), with the tuple `args` and the dict `kwargs` (or null). They may
  // hold stand-ins and plain data: numbers, results of NewSymInt(), strings, None, Ellipsis, slices, ranges, dtypes,
  // devices, layouts, memory formats, and tuples and lists of these. Anything else is kUncapturable.
  CallResult Call(PyObject* callable, PyObject* args, PyObject* kwargs);

  // Inference mode is the one mode that the caller does not set for real: it says so here. The graph makes ordinary
  // tensors for the calls in between, and IsInference() tells which of them eager would have made inference tensors.
  void SetInference(bool enabled);
  bool inference() const;
  bool IsInference(PyObject* stand_in) const;

  // Makes any later write to the memory of `stand_in` uncapturable.
  void Freeze(PyObject* stand_in);

  // Whether a call from position `first_call` on made the memory of `stand_in`.
  bool MadeSince(size_t first_call, PyObject* stand_in) const;
  const graph::aten::Tensor& TensorOf(PyObject* stand_in) const;

  // Cuts the calls from position `first_call` on out of the recording. The stand-ins that they made are void after.
  // An output is copied if it shares memory, or if its strides are not those of its match in `like`, which may be
  // empty. Fails with FailedPrecondition if the calls write to an older tensor.
  absl::StatusOr<Region> Outline(size_t first_call, absl::Span<PyObject* const> outputs,
                                 absl::Span<const graph::aten::Tensor> like);

  // These record a Compound, and return the stand-ins for its results.
  absl::StatusOr<std::vector<bridge::Ref>> RecordControlFlow(Compound::Kind kind, std::vector<Region> regions,
                                                             absl::Span<PyObject* const> leading);
  // On each run, `function` gets the real `operands` and returns a tuple with one tensor per entry of `gradients`. The
  // graph then always runs under autograd.
  absl::StatusOr<std::vector<bridge::Ref>> RecordAutograd(PyObject* function, absl::Span<PyObject* const> operands,
                                                          absl::Span<const Gradient> gradients);

  // Gives access to the borrowed tensor of each input, by its number. The next three methods need that, since they run
  // the calls so far on copies. They fail after a custom op or control flow.
  void SetRealInputs(std::function<PyObject*(int number)> real_input);
  // The value that `stand_in` has in the call that is being traced, or null.
  bridge::Ref PreviewOf(PyObject* stand_in);
  // Records `item()` of a tensor with one integer or bool, and returns a new measured symbol for it.
  absl::StatusOr<graph::Size> MeasureItem(PyObject* stand_in);
  // From now on, ops such as `nonzero` and indexing by a mask are recorded, with new measured symbols for their sizes.
  void MeasureSizes();

  // The number of ATen calls so far.
  size_t call_count() const;
  // Whether any tensor so far is on a CUDA device.
  bool UsesCuda() const;

  // Ends the recording. `outputs` are stand-ins of this recorder, each at most once; one that is an input's stand-in
  // comes back from the graph as that very input.
  absl::StatusOr<Recording> Finish(absl::Span<PyObject* const> outputs);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace dynamo::tracer
