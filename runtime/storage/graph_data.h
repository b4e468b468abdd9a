// A recording as plain data; docs/stored_files.md has the format. Errors are as in datum.h.
#pragma once

#include "runtime/storage/datum.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime::storage {

// No backend may have had `recording`, or a copy of it: a backend takes the regions out of its compounds.
Datum WriteGraph(const tracer::Recording& recording);

// Refuses an op that this process has not registered. An op keeps its row of the op table only if that row still infers
// the stored results, and otherwise runs through ATen.
tracer::Recording ReadGraph(const Datum& data);

}  // namespace dynamo::runtime::storage
