#pragma once

#include <Python.h>

#include <memory>

#include "absl/functional/function_ref.h"
#include "runtime/backends/compiled_graph.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

// Compiles `recording` with `compile`, and has the runs of the result checked until one passes. A graph that runs
// wholly through ATen is returned as it is. Null, with an exception set, on failure. Needs the GIL.
//
// The check is a Python object, made before each such run:
//
//   check = verifier(graph_module, inputs, written_inputs, custom_ops, autograd_calls)
//   check.call_custom_op(op, function, args, kwargs)  # Makes each such call of the run, which happens only once.
//   check.finish(outputs)                             # Raises at a mismatch.
//
// `written_inputs` are positions. After a mismatch those inputs and the random state are put back.
std::unique_ptr<CompiledGraph> CompileVerified(
    tracer::Recording recording, PyObject* verifier,
    absl::FunctionRef<std::unique_ptr<CompiledGraph>(tracer::Recording)> compile);

}  // namespace dynamo::runtime
