#pragma once

#include <Python.h>

#include "runtime/capture/whole_frame.h"

namespace dynamo::runtime {

// Python source for a function `forward`, with the frame's parameters but no defaults, that loads the graph's inputs,
// calls the graph and does what the replay does. It checks no guards. The objects that it names are added to the dict
// `globals`. The dict `helpers` must have these callables:
//   compiled_fn(*inputs)        Runs BuildBackendModule(). Not called if the graph has no op.
//   read_global(globals, name)  An entry of some function's globals.
//   set_item(dict, key, value), del_item(dict, key)   Past any override of a subclass.
//   exact(value, type)          Returns `value`, and raises if it has another type.
//   referent(object)            The first object that a builtin iterator, view or wrapper refers to.
//   class_attribute(type, name) With no descriptor applied.
// Needs the GIL. Null, with an exception set, on failure.
bridge::Ref WriteForward(const WholeFrame& whole, PyObject* helpers, PyObject* globals);

}  // namespace dynamo::runtime
