#pragma once

#include <Python.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "bridge/python/ref.h"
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
  absl::StatusOr<bridge::Ref> AddInput(PyObject* tensor);

  // Names the user's line for the calls that follow.
  void SetLocation(std::string_view file, int line);

  // Calls `callable`, which satisfies IsRecordable(), with the tuple `args` and the dict `kwargs` (or null). They may
  // hold stand-ins and plain data: numbers, strings, None, Ellipsis, slices, ranges, dtypes, devices, layouts, memory
  // formats, and tuples and lists of these. Anything else is kUncapturable.
  CallResult Call(PyObject* callable, PyObject* args, PyObject* kwargs);

  // The number of ATen calls so far.
  size_t call_count() const;

  // Ends the recording. `outputs` are stand-ins of this recorder, each at most once; one that is an input's stand-in
  // comes back from the graph as that very input.
  absl::StatusOr<Recording> Finish(absl::Span<PyObject* const> outputs);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace dynamo::tracer
