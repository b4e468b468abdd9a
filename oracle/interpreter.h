// The reference interpreter for graphs. It computes every value in full, one element at a time, in double precision.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "graph/graph.h"
#include "oracle/element.h"
#include "oracle/tensor.h"

namespace dynamo::oracle {

// The elements that an input spans in memory, from its first to its last, with the gaps that its strides skip.
using Storage = std::vector<Element>;

struct Reference {
  // Both are true if rounding decides a check. The other fields are for a run that passes.
  bool may_pass = true;
  bool may_fail = false;
  std::vector<Tensor> outputs;
  std::vector<Storage> inputs;  // After the write-backs.
  std::int64_t effects = 0;     // The number of calls with effects.
};

// Refuses a graph that is invalid, reindexes out of bounds, has a symbolic size or a dtype that is not computable, or
// is too large to interpret. Opaque calls run StandInCall().
absl::StatusOr<Reference> Interpret(const graph::Graph& graph, std::vector<Storage> inputs);

// Whether Interpret() takes graphs with these types and layouts.
absl::Status CheckInterpretable(const graph::Graph& graph);

// The function behind every opaque call: it deals out its operands' elements, starting at `salt`. That is the call's
// id, xor its ordinal among the calls with effects if it is one, so that a call that is lost or moved shows.
Tensor StandInCall(std::span<const Tensor> operands, std::int64_t salt, const graph::TensorType& result);

}  // namespace dynamo::oracle
