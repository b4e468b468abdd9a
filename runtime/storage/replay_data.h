// A replay as plain data; docs/stored_files.md has the format. Errors are as in datum.h.
#pragma once

#include <cstddef>

#include "runtime/storage/datum.h"
#include "side_effects/replay.h"

namespace dynamo::runtime::storage {

Datum WriteReplay(const side_effects::Replay& replay);

// For guards that gather `loaded_count` values for it, and a graph with `output_count` outputs.
side_effects::Replay ReadReplay(const Datum& data, size_t loaded_count, size_t output_count);

}  // namespace dynamo::runtime::storage
