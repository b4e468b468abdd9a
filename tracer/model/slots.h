#pragma once

namespace dynamo::tracer {

// Gives ObjectType() its slots, each of which calls the object model. This is what lets CPython's own `sorted`,
// `dict.update` or `itertools.accumulate` work on traced values. Returns false with an exception set on failure.
bool InitializeObjectType();

}  // namespace dynamo::tracer
