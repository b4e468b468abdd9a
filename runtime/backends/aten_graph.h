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

  RunResult Run(PyObject* const* inputs, PyObject** outputs) override { return RunWith(interpreter_, inputs, outputs); }
  // The same with another interpreter of recording().
  RunResult RunWith(const Interpreter& interpreter, PyObject* const* inputs, PyObject** outputs) const;
  GraphSummary Summary() const override;

  const tracer::Recording& recording() const { return recording_; }
  const Footprint& footprint() const { return footprint_; }
  const Interpreter& interpreter() const { return interpreter_; }

 private:
  const tracer::Recording recording_;
  const Footprint footprint_;
  const Interpreter interpreter_;
  const std::string reason_;
};

}  // namespace dynamo::runtime
