// Guards as plain data; docs/stored_files.md has the format. Errors are as in datum.h.
#pragma once

#include <cstddef>

#include "guards/guard_set.h"
#include "runtime/storage/datum.h"

namespace dynamo::runtime::storage {

// A condition that has no kind gets an empty one, so that whoever saves the data can name it.
Datum WriteGuards(const guards::GuardSet& guards);

// For a frame that has `value_count` values.
guards::GuardSet ReadGuards(const Datum& data, size_t value_count);

}  // namespace dynamo::runtime::storage
