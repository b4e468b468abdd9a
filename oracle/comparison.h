// Runs a compiled plan on guarded memory, and judges what it did against the reference.

#pragma once

#include <span>

#include "absl/status/status.h"
#include "codegen/plan/plan.h"
#include "graph/graph.h"
#include "oracle/guarded_buffer.h"
#include "oracle/interpreter.h"

namespace dynamo::oracle {

// `reference` is what Interpret(graph, inputs) gave. Returns an Internal error that describes the first difference: in
// the status, an output, an input after the run, the number of effects, or a byte that should not have been written.
// A plan that strays past the `flush` end of a buffer, or writes to a read-only input, crashes the process.
absl::Status ComparePlan(const codegen::Plan& plan, const graph::Graph& graph, std::span<const Storage> inputs,
                         const Reference& reference, GuardedBuffer::Flush flush);

}  // namespace dynamo::oracle
