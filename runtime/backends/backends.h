// The ways to turn a recording into something that runs. All need the GIL.
#pragma once

#include <Python.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "bridge/python/ref.h"
#include "runtime/backends/compiled_graph.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

struct NativeOptions {
  bool cuda_graphs = false;
  // The first run of each plan on a GPU is compared with ATen's, which takes its place for good if they differ.
  bool verifies_cuda = true;
  bool freezing = false;  // Of the inputs that are weights.
  bool autotune = false;
};

// Compiles to our own kernels, forward and backward. Never fails: what the code generator refuses runs through ATen
// instead, and the summary says why. No autograd node has calls from both sides of one of the `cuts`, which are
// positions of calls.
std::unique_ptr<CompiledGraph> CompileNative(tracer::Recording recording, std::span<const int> cuts = {},
                                             NativeOptions options = {});

// Whether the code that is generated from now on starts as after CompiledGraph::StartProfile().
void ProfileNewCode(bool enabled);

// Runs the recorded ops one by one under PyTorch's autograd. `reason` goes into the summary.
std::unique_ptr<CompiledGraph> CompileForAten(tracer::Recording recording, std::string reason);

// Builds a torch.fx.GraphModule of ATen ops and calls `backend(module, example_inputs, **kwargs)` once. The examples
// are what CompiledGraph::Run() would be given, and `kwargs` is a dict or null. The random state and the modes are put
// back afterwards. Returns null, with the Python error set, if the backend raises or returns no callable.
std::unique_ptr<CompiledGraph> CompileWithUserBackend(tracer::Recording recording, PyObject* backend,
                                                      absl::Span<PyObject* const> example_inputs, PyObject* kwargs);

// For each of Recording::outputs, its position among the tensors that the caller passes, or -1 if it is computed.
// A user's backend gives only the computed ones.
std::vector<int> PassedThrough(const tracer::Recording& recording);

// The module that CompileWithUserBackend() shows a backend; see BuildFxModule(). The recording can still be compiled
// afterwards. Null, with the Python error set, on failure.
bridge::Ref BuildBackendModule(const tracer::Recording& recording, PyObject* fake_mode = nullptr);

}  // namespace dynamo::runtime
