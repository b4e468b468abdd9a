// The records that `TORCH_TRACE=dir` asks for. They go to PyTorch's own trace file, along with those of its backends.
// Needs the GIL and no frame hook. Never fails.
#pragma once

#include <Python.h>

#include <string>

#include "absl/functional/function_ref.h"
#include "bridge/python/ref.h"
#include "callbacks/compile_id.h"

namespace dynamo::runtime {

struct TraceRecord {
  bridge::Ref metadata;  // A dict, in types that JSON has.
  std::string payload = {};
};

// Calls `record` only if a trace is being written.
void WriteTraceRecord(const callbacks::CompileId& id, const char* kind, absl::FunctionRef<TraceRecord()> record);

// A record of the kind "artifact", which is a text with a name.
void WriteTraceArtifact(const callbacks::CompileId& id, const char* name, absl::FunctionRef<std::string()> text);

}  // namespace dynamo::runtime
