// A graph spells work on f16 and bf16 in f32, between casts. Tensor cores take those types as they are, so these find
// the casts that can move into a product without changing a value.
#pragma once

#include <optional>
#include <vector>

#include "graph/builder.h"

namespace dynamo::codegen::cuda {

// The f32 `value` in the narrow `dtype`, if it only moves elements that were cast from there.
std::optional<graph::ValueId> Narrowed(graph::Builder& b, graph::ValueId value, graph::DType dtype);

// By value: the narrow type that each of its elements is cast to, wherever it goes. Otherwise its own type.
std::vector<graph::DType> TypesAsUsed(const graph::Graph& graph);

}  // namespace dynamo::codegen::cuda
