// Compiles Python callables that use PyTorch, for a program that embeds CPython. The `cdynamo` package is one client.
//
// Everything here needs the GIL. A null result has left a Python exception set.
#pragma once

#include <Python.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "bridge/python/ref.h"
#include "callbacks/callback_handler.h"

namespace dynamo {

namespace runtime {
class CaptureListener;
}  // namespace runtime

struct CompileOptions {
  // Raise `Unsupported` at a graph break, before anything has run.
  bool fullgraph = false;
  // Called as `backend(graph_module, example_inputs, **backend_keywords)` for each graph. Null generates native code.
  bridge::Ref backend = {};
  bridge::Ref backend_keywords = {};  // A dict, or null.

  std::string name = {};                              // For logs and metrics.
  std::optional<int> recompile_limit = std::nullopt;  // In place of the setting.
  // Entries serve only callables with the same number. Any but 0 thus gives a cache and a recompile limit of its own.
  int64_t region = 0;

  // Python callables, or null. `guard_failed(reason, code)` hears of each entry that failed ahead of a recompilation.
  bridge::Ref guard_failed = {};
  bridge::Ref guard_export = {};  // See runtime/capture/guard_hooks.h for these two.
  bridge::Ref guard_filter = {};
  std::shared_ptr<runtime::CaptureListener> listener = nullptr;
  bridge::Ref verifier = {};  // Checks each graph's first run; see runtime/backends/verified_graph.h.
  // Whether sizes are symbolic from the start, or never. By default, one becomes symbolic when it has changed.
  std::optional<bool> dynamic = std::nullopt;
  // Whether native code for a GPU is launched as CUDA graphs.
  bool cuda_graphs = false;
  // Whether native code for inference on a CPU folds and packs weights once, and whether it times its products' tiles.
  bool freezing = false;
  bool autotune = false;
};

// Imports torch and prepares the compiler, unless that has been done. Compile() calls it.
bool Initialize();

// Returns a callable that behaves as `callable` does. Its frames are compiled on first use, and again when something
// that they read has changed. Imports torch.
bridge::Ref Compile(PyObject* callable, CompileOptions options = {});

// Forgets all compiled code, compile ids and callbacks. Calls that are running finish as they began.
void Reset();

// The callbacks around each compilation. One that fails should leave a Python exception set, which the call raises.
callbacks::CallbackHandler& CompileCallbacks();

}  // namespace dynamo
