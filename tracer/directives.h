// What a program tells the tracer ahead of time. It affects only frames that are traced afterwards. Needs the GIL.
#pragma once

#include <Python.h>

#include <cstdint>

#include "bridge/python/ref.h"

namespace dynamo::tracer {

// How to treat the calls of one callable.
struct Directive {
  enum class Kind : uint8_t {
    kNone,
    kAllow,       // Capture the call whole.
    kDisallow,    // Break at it.
    kForbid,      // Refuse the frame.
    kSubstitute,  // Trace `stand_in` instead.
    kConstant,    // Really make the call, once per trace.
    kDisable,     // Break at it, for the `reason` if there is one.
  };
  Kind kind = Kind::kNone;
  bridge::Ref stand_in;
  bridge::Ref reason;
};

// Replaces any earlier directive for this very object. Keeps it alive only if it cannot be weakly referenced.
void SetDirective(PyObject* callable, Directive directive);

// What SetDirective() or PyTorch's own decorators said of `callable`. Never imports PyTorch's compiler, and sets no
// Python error.
Directive FindDirective(PyObject* callable);

// What `function` wraps if `torch.compile` made it, borrowed. Otherwise null.
PyObject* TorchCompileOriginal(PyObject* function);

// This thread's `error_on_graph_break` flag, as callables that the tracer has models of. They are never freed.
PyObject* BreakFlagGetter();
PyObject* BreakFlagSetter();

}  // namespace dynamo::tracer
