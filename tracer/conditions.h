// The facts about the process, rather than about a frame's values, that a trace may rely on. Each function adds one to
// `guards`, with a kind and arguments from which ExpectCondition() makes it again in another process. Stored files hold
// those, so a kind's name and arguments never change. All need the GIL.
#pragma once

#include <Python.h>

#include <string_view>

#include "bridge/torch/cuda.h"
#include "bridge/torch/modes.h"
#include "guards/guard_set.h"

namespace dynamo::tracer {

void ExpectModes(guards::GuardSet& guards, const bridge::Modes& modes);
// This one cannot be stored.
void ExpectCudaModes(guards::GuardSet& guards, const bridge::CudaModes& modes);

// Whether some filter may turn a warning of this category into an exception.
bool WarningMayRaise(PyObject* category);
void ExpectWarningMayRaise(guards::GuardSet& guards, PyObject* category, bool raises);

// `derived` is not registered with the abstract base class `base`.
void ExpectNotSubclass(guards::GuardSet& guards, PyObject* derived, PyObject* base);

void ExpectNoHandledException(guards::GuardSet& guards);

// `importer(*arguments)` raises an ImportError, which said `message`.
void ExpectImportFails(guards::GuardSet& guards, PyObject* importer, PyObject* arguments, std::string_view message);

// Adds the condition that has this Condition::kind and these Condition::arguments. Returns false, with a Python
// exception set, if there is no such condition.
bool ExpectCondition(guards::GuardSet& guards, std::string_view kind, PyObject* arguments);

}  // namespace dynamo::tracer
