// Runs a compiled plan on guarded memory, and judges what it did against the reference.

#pragma once

#include <cstddef>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "codegen/plan/plan.h"
#include "graph/graph.h"
#include "oracle/guarded_buffer.h"
#include "oracle/interpreter.h"

namespace dynamo::oracle {

// The memory of each input or output, from its first element to the end of its last.
using Spans = std::span<const std::span<std::byte>>;
// Does what codegen::Plan::Run does. If it can put it better, it gives an error instead of a status.
using Runner = absl::FunctionRef<absl::StatusOr<codegen::RunStatus>(Spans inputs, Spans outputs, codegen::Host& host)>;

// `reference` is what Interpret(graph, inputs) gave. Returns an Internal error that describes the first difference: in
// the status, an output, an input after the run, the number of effects, or a byte that should not have been written.
// A plan that strays past the `flush` end of a buffer, or writes to a read-only input, crashes the process.
absl::Status ComparePlan(const codegen::Plan& plan, const graph::Graph& graph, std::span<const Storage> inputs,
                         const Reference& reference, GuardedBuffer::Flush flush);
absl::Status CompareRun(Runner runner, const graph::Graph& graph, std::span<const Storage> inputs,
                        const Reference& reference, GuardedBuffer::Flush flush);

}  // namespace dynamo::oracle
