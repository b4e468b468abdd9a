// Hands a frame back to CPython in the middle. `state` is a list of the frame's values at `site` (see
// bytecode/continuation.h), which the call empties. `function` supplies the globals and the closure. Needs the GIL.
#pragma once

#include <Python.h>

#include "bridge/python/frame_hook.h"
#include "bridge/python/ref.h"
#include "runtime/cache.h"

namespace dynamo::runtime {

// The code that RunRest() runs.
bridge::Ref RestOfCode(CodeState& code, Site& site);

// Runs the frame to its end, and returns its result.
bridge::Ref RunRest(CodeState& code, Site& site, PyObject* function, PyObject* state);

struct StepResult {
  Site* site = nullptr;  // Null if the frame has ended.
  bridge::Ref value;     // The state at `site`, or the frame's result, which is null if it raised.
};

// Runs one instruction.
StepResult RunStep(CodeState& code, Site& site, PyObject* function, PyObject* state);

// The site and the state of a generator's frame.
StepResult ReadState(CodeState& code, const bridge::ResumingFrame& frame);

// Whether the instruction at `site` of a generator can be run by RunStep(), outside the generator's own frame.
bool CanStepInGenerator(const CodeState& code, const Site& site);

// Whether a generator's own frame can go on from `site`.
bool CanResumeGeneratorAt(const CodeState& code, const Site& site);

// Makes a generator's frame go on from `site`, and empties `state`.
void WriteState(const CodeState& code, const Site& site, PyObject* state, bridge::ResumingFrame& frame);

}  // namespace dynamo::runtime
