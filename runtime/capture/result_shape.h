#pragma once

#include <Python.h>

#include "bridge/python/ref.h"
#include "runtime/capture/whole_frame.h"

namespace dynamo::runtime {

struct ResultShape {
  bridge::Ref value;  // Null, with an exception set, on failure.

  bool leaves_out_effects = false;  // The replay also warns, logs, registers a hook or advances an iterator.
};

// Builds the frame's result for an export, with the tuple `computed` in place of the outputs of BuildBackendModule().
// Nothing that exists is changed. Raises UserError if the replay stores into an existing object, or if the result holds
// a value that is computed anew on each call outside the graph. Needs the GIL.
ResultShape BuildResultShape(const WholeFrame& whole, PyObject* computed);

}  // namespace dynamo::runtime
