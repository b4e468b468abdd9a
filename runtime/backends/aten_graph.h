#pragma once

#include <Python.h>

#include <string>

#include "runtime/backends/compiled_graph.h"
#include "runtime/backends/footprint.h"
#include "runtime/backends/interpreter.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

// Runs a recording call by call, in program order, under PyTorch's autograd. It is right whatever memory the inputs
// share, so the other backends keep one for the calls on which they share some.
class AtenGraph final : public CompiledGraph {
 public:
  AtenGraph(tracer::Recording recording, std::string reason);

  RunResult Run(PyObject* const* inputs, PyObject** outputs) override;
  GraphSummary Summary() const override;

  const tracer::Recording& recording() const { return recording_; }
  const Footprint& footprint() const { return footprint_; }
  void set_reason(std::string reason) { reason_ = std::move(reason); }

 private:
  const tracer::Recording recording_;
  const Footprint footprint_;
  const Interpreter interpreter_;
  std::string reason_;
};

}  // namespace dynamo::runtime
