#pragma once

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// Adds to Tracer::mutated what the user would call the changed parts of an existing object: `journal`, `self.count`.
void NameMutations(Tracer& t, const Object& object, bool contents_changed);

}  // namespace dynamo::tracer
