// Exception groups and `except*`. A group's payload holds the payloads of its members.
#pragma once

#include <Python.h>

#include <vector>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

inline PyTypeObject* ExceptionGroupType() { return bridge::AsType(PyExc_BaseExceptionGroup); }

// The payload for `BaseExceptionGroup(message, members)`.
Ref NewGroupPayload(Tracer& t, Value message, Value members);

// Each is None if it would be empty.
struct SplitGroup {
  Ref match;
  Ref rest;
};

// `group.split(condition)`.
Maybe<SplitGroup> Split(Tracer& t, Value group, Value condition);

// What an `except* pattern:` clause takes of `exception`, which may be None or a naked exception, and what it leaves.
Maybe<SplitGroup> MatchClause(Tracer& t, Value exception, Value pattern);

// What to raise after all the clauses, or None. `outcomes` are what each clause raised, and what none took.
Ref MergeOutcomes(Tracer& t, Value original, const std::vector<Ref>& outcomes);

}  // namespace dynamo::tracer
