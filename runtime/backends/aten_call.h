// Making a recorded call on real tensors, with `symbols` as the values of the recording's. Everything here needs the
// GIL.
#pragma once

#include <Python.h>

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "bridge/python/ref.h"
#include "bridge/torch/modes.h"
#include "graph/aten/program.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

// Recorded calls hold autocast's casts and each sets its own grad mode. This switches autocast off, and puts both modes
// back when it dies.
class ReplayScope {
 public:
  ReplayScope();
  ~ReplayScope();
  ReplayScope(const ReplayScope&) = delete;
  ReplayScope& operator=(const ReplayScope&) = delete;

 private:
  bool grad_enabled_;
  bridge::NoAutocast no_autocast_;
};

// Makes call number `position` under its grad mode, with the borrowed `tensor(id)` for each of its tensors. Needs a
// ReplayScope. Returns what the op does, or null with the Python error set.
bridge::Ref MakeCall(const tracer::Recording& recording, int position, std::span<const int64_t> symbols,
                     absl::FunctionRef<PyObject*(graph::aten::TensorId)> tensor);

// What to do with a result that has the predicted dtype and sizes, but other strides.
enum class OnWrongStrides : uint8_t { kFail, kCopy };

// `tensor` or a copy of it, with the dtype, device and layout of `expected`. Null, with the Python error set, if it has
// others. `subject` begins the message.
bridge::Ref LaidOutAs(PyObject* tensor, const graph::aten::Tensor& expected, std::span<const int64_t> symbols,
                      OnWrongStrides policy, const char* subject, const char* source_of_expectation);

// Result number `index` in what call number `position` returned, laid out as the program says. Null, with the Python
// error set, if the op table's or the probe's prediction was wrong.
bridge::Ref CheckedResult(const tracer::Recording& recording, int position, std::span<const int64_t> symbols, int index,
                          PyObject* returned, OnWrongStrides policy);

}  // namespace dynamo::runtime
