#pragma once

#include <Python.h>

#include <functional>
#include <span>
#include <vector>

#include "bridge/python/ref.h"
#include "bridge/torch/random_state.h"
#include "tracer/recording/recording.h"

namespace dynamo::tracer {

// Runs an unfinished recording on the inputs of the call that is being traced, and leaves those and the random state as
// they were. Methods need the GIL, leave no Python error set, and return null on failure.
class Preview {
 public:
  // Gives the borrowed tensor of the input with this number.
  using RealInput = std::function<PyObject*(int number)>;

  void SetInputs(RealInput real_input) { real_input_ = std::move(real_input); }

  bridge::Ref ValueOf(const Recording& recording, std::span<const int64_t> hints, graph::aten::TensorId id);
  // What a call would return if it came next. It writes to nothing.
  bridge::Ref Try(const Recording& recording, std::span<const int64_t> hints, const graph::aten::Call& call,
                  const PythonCall& python);

  // Says that the recording has lost its calls from this position on.
  void ForgetCallsFrom(size_t position);

 private:
  // These may leave a Python error set.
  bool CatchUp(const Recording& recording, std::span<const int64_t> hints);
  bool LoadInputs(const Recording& recording);
  bool Run(const Recording& recording, std::span<const int64_t> hints, size_t position);
  bridge::Ref Make(std::span<const int64_t> hints, const graph::aten::Call& call, const PythonCall& python) const;

  RealInput real_input_;
  std::vector<bridge::Ref> tensors_;  // By TensorId.
  std::vector<bool> is_copied_;       // By input.
  size_t calls_run_ = 0;
  bridge::RandomState random_state_;  // After those.
};

}  // namespace dynamo::tracer
