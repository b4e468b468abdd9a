// PyTorch's autograd engine, and nodes of our own in its graphs. Everything here needs the GIL.
#pragma once

#include <Python.h>

#include <memory>
#include <span>
#include <vector>

#include "bridge/python/ref.h"

namespace dynamo::bridge {

bool RequiresGrad(PyObject* tensor);

// Whether `torch.autograd.graph.saved_tensors_hooks` are in force, as they are within a checkpoint.
bool HasSavedTensorHooks();
bool DetectsAnomalies();

class NoAnomalyDetection {
 public:
  NoAnomalyDetection();
  ~NoAnomalyDetection();
  NoAnomalyDetection(const NoAnomalyDetection&) = delete;
  NoAnomalyDetection& operator=(const NoAnomalyDetection&) = delete;

 private:
  Ref checks_nan_;  // Null if detection was off.
};

// As `torch.autograd.grad` with `allow_unused`: a tuple with a tensor or None for each of `inputs`.
Ref Gradients(std::span<const Ref> outputs, std::span<const Ref> tangents, std::span<const Ref> inputs,
              bool create_graph);

// What a node does in a backward pass.
class Derivative {
 public:
  virtual ~Derivative() = default;

  // Takes the saved tensors, and a tensor or None for each output of the node. Fills in `gradients`, which start as one
  // None per argument. Grad mode is on under `create_graph`. False, with the Python error set, on failure.
  virtual bool Apply(std::span<PyObject* const> saved, std::span<PyObject* const> tangents,
                     std::span<Ref> gradients) const = 0;
};

// Makes `outputs`, which are fresh, the results of one node that depends on `arguments`, and returns them as a tuple.
// Autograd treats `saved` as it does for any op: it checks their versions, passes them through hooks, and frees them
// after a backward pass that does not retain the graph. `derivative` is destroyed with them. Needs grad mode.
Ref AttachNode(std::shared_ptr<const Derivative> derivative, std::span<const Ref> arguments,
               std::span<const Ref> outputs, std::span<const Ref> saved);

}  // namespace dynamo::bridge
