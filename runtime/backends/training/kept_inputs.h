#pragma once

#include <Python.h>

#include <cstdint>
#include <span>
#include <vector>

#include "bridge/python/ref.h"
#include "bridge/torch/random_state.h"
#include "runtime/backends/footprint.h"
#include "runtime/backends/snapshot.h"

namespace dynamo::runtime {

enum class Keeping : uint8_t {
  kSaved,    // By autograd, which raises in the backward pass if it has been written to, as it does in eager.
  kHeld,     // Nothing will write to it.
  kWatched,  // The user may write to it, which only matters if the forward pass has to run again.
};

// All that one run of a piece began with, so that it can be run again through ATen. That is how a backward pass gets a
// graph of its own. Methods need the GIL, and set a Python error if they return false or null.
class KeptInputs {
 public:
  // Before the run: takes the symbols, the random state, and the contents of the inputs that will be written.
  KeptInputs(const Footprint& footprint, const InputData& data);
  // After it, in grad mode: takes the tensors, or appends them to `saved`.
  bool Keep(PyObject* const* inputs, std::span<const Keeping> keeping, std::vector<bridge::Ref>& saved);

  std::span<const int64_t> symbols() const { return symbols_; }
  const bridge::RandomState& random_state() const { return random_state_; }

  // As it is now. `saved` is what autograd made of that of Keep().
  PyObject* Current(int input, std::span<PyObject* const> saved) const;
  // A new tensor that is laid out `like` it, with the contents that the run began with. Gradients pass from that to
  // the input. Needs grad mode.
  bridge::Ref Original(int input, const graph::aten::Tensor& like, std::span<PyObject* const> saved) const;

 private:
  struct Input {
    int saved = -1;
    bridge::Ref tensor;   // Unless it is saved.
    bridge::Ref witness;  // Has the version counter of a watched one.
    int64_t version = 0;
  };

  static bool Watch(PyObject* tensor, Input& input);

  tracer::SymbolValues symbols_;
  bridge::RandomState random_state_;
  std::vector<Input> inputs_;
  Snapshot written_;
};

// A saved tensor, or a copy if its strides have changed since. Assigning to `data` changes them, and no version.
bridge::Ref LaidOutAsSaved(PyObject* tensor, const graph::aten::Tensor& like, std::span<const int64_t> symbols);

}  // namespace dynamo::runtime
