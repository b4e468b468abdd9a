#pragma once

#include <Python.h>

#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "runtime/backends/compiled_graph.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

// Takes a recording and examples of its inputs. Returns null, with the Python error set, on failure.
using GraphCompiler = absl::FunctionRef<std::unique_ptr<CompiledGraph>(tracer::Recording, std::span<PyObject* const>)>;

// Cuts a recording before the calls at `cuts`, which ascend, and has `compile` compile each part. The example of a
// tensor that an earlier part makes is full of zeros. A recording stays whole if it has compound calls, measurements,
// custom ops or changes of metadata in place.
// Needs the GIL, and fails as `compile` does.
std::unique_ptr<CompiledGraph> CompileSplit(tracer::Recording recording, std::span<const int> cuts,
                                            std::span<PyObject* const> examples, GraphCompiler compile);

}  // namespace dynamo::runtime
