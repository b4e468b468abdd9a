// Compiles Python callables that use PyTorch, for a program that embeds CPython. The `cdynamo` package is one client.
//
// Everything here needs the GIL. A null result has left a Python exception set.
#pragma once

#include <Python.h>

#include "bridge/python/ref.h"
#include "callbacks/callback_handler.h"

namespace dynamo {

struct CompileOptions {
  // Raise `Unsupported` at a graph break, before anything has run.
  bool fullgraph = false;
  // Called as `backend(graph_module, example_inputs, **backend_keywords)` for each graph. Null generates native code.
  bridge::Ref backend = {};
  bridge::Ref backend_keywords = {};  // A dict, or null.
};

// Returns a callable that behaves as `callable` does. Its frames are compiled on first use, and again when something
// that they read has changed. Imports torch.
bridge::Ref Compile(PyObject* callable, CompileOptions options = {});

// Forgets all compiled code, compile ids and callbacks. Calls that are running finish as they began.
void Reset();

// The callbacks around each compilation. One that fails should leave a Python exception set, which the call raises.
callbacks::CallbackHandler& CompileCallbacks();

}  // namespace dynamo
