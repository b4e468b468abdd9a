// What the process remembers of its compilations. All of it needs the GIL, and lives as long as the process.
#pragma once

#include <Python.h>

#include <string_view>

#include "bridge/python/ref.h"
#include "callbacks/metrics.h"

namespace dynamo::runtime {

callbacks::MetricsLog& Metrics();
// A dict with the fields of `cdynamo.utils.CompilationMetrics`, in types that JSON has. Null on failure.
bridge::Ref MetricsAsDict(const callbacks::CompilationMetrics& metrics);

// A `defaultdict` of `Counter`s, which the user may change. Null on failure.
PyObject* Counters();
// Never fails.
void Count(std::string_view group, std::string_view name, int amount = 1);

// A list of callables, each of which gives a string for the metrics of every compilation. Null on failure.
PyObject* UserContextHooks();

// The list of the reasons for which `code` was compiled again. It does not keep `code` alive. Null on failure.
bridge::Ref RecompileReasons(PyObject* code);
// A tuple of the live code objects that have reasons.
bridge::Ref RecompiledCode();
void ForgetRecompileReasons();

}  // namespace dynamo::runtime
