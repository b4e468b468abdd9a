// Iterators and generators.
#pragma once

#include <Python.h>

#include <vector>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

Maybe<bool> IsIterable(Tracer& t, Value value);
Ref Iterate(Tracer& t, Value iterable);
// Null at the end.
Maybe<Ref> Next(Tracer& t, Value iterator);
Maybe<std::vector<Ref>> Collect(Tracer& t, Value iterable);

// The next item of an iterator that existed before the trace, which replay then really advances. Null at the end.
Maybe<Ref> NextOfExisting(Tracer& t, Object& iterator);

// What a generator yielded, or what it returned.
struct Resumption {
  Ref value;
  bool finished = false;
};
// These take a generator, or any iterator that `yield from` can delegate to.
Maybe<Resumption> Send(Tracer& t, Value iterator, Value value);
Maybe<Resumption> Throw(Tracer& t, Value iterator, Value exception);
// Gives what a generator returned as it closed.
Ref Close(Tracer& t, Value iterator);

// A StopIteration that leaves a generator becomes a RuntimeError. Any other exception is given back.
Ref ReplaceStopIteration(Tracer& t, Ref exception);

// Keeps Tracer::unfinished up to date for a generator that is new or has just run.
void NoteSuspension(Tracer& t, Object& generator);

// Closes the unfinished generators that nothing refers to any more, as CPython does when they die.
Done CloseAbandoned(Tracer& t);

}  // namespace dynamo::tracer
