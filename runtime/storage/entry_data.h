// A finished trace as plain data, and the cache entry that such data makes in any process, with no tracing.
// docs/stored_files.md has the format. The Python objects in the data are live ones: naming them for a file is the job
// of `cdynamo._storage`. Errors are as in datum.h.
#pragma once

#include <Python.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "bytecode/continuation.h"
#include "runtime/cache.h"
#include "runtime/storage/datum.h"
#include "tracer/trace.h"

namespace dynamo::runtime::storage {

// All of `capture` but its graph, for which see graph_data.h.
Datum WriteEntry(const FrameAtSite& frame, const tracer::Capture& capture);

// Absent for the start of a frame.
Datum WritePoint(const std::optional<bytecode::ResumePoint>& point);
// The site of `code` at such a point. Refuses a point that the code does not have.
Site& ReadSite(CodeState& code, const Datum& point);
// Refuses anything but a code object.
CodeState& StateOf(const Datum& code);

// An entry that is ready to run, and in no cache until it is installed.
struct LoadedEntry {
  bridge::Ref code;  // Keeps `state` and `site` alive.
  CodeState* state = nullptr;
  Site* site = nullptr;
  std::shared_ptr<CacheEntry> entry;
  std::vector<bridge::Ref> interrupted;  // As in tracer::BreakReport.
};

// `graph` is absent if the entry has none. With `options`, their backend compiles the graph from `examples`, and the
// entry serves callables with those options. Without, it serves every backend, and its graph becomes native code if it
// first was, and otherwise runs through ATen. Takes the CompileLock.
LoadedEntry LoadEntry(const Datum& data, const Datum& graph, const CompileOptions* options,
                      std::span<const bridge::Ref> examples);

// Add the entries to their caches or take them out, all under one hold of the CompileLock. These cannot fail.
void Install(std::span<const std::shared_ptr<LoadedEntry>> entries);
void Uninstall(std::span<const std::shared_ptr<LoadedEntry>> entries);

}  // namespace dynamo::runtime::storage
