// Chooses which sizes and strides of an existing tensor are symbolic.
#pragma once

#include <optional>

#include "bridge/torch/tensor_facts.h"
#include "graph/aten/program.h"
#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// The tensor's layout in terms of new symbols, or nothing if all of it is constant. Takes out of `facts` what those
// stand for.
Maybe<std::optional<graph::aten::Layout>> ChooseSymbolicLayout(Tracer& t, Object& tensor, bridge::TensorFacts& facts);

// Tells the history of the tensors that the trace has put in `attributes`, the dict of an existing object.
void NoteCarriedTensors(Tracer& t, const Object& attributes);

// Breaks if the traced code has fixed a size that `mark_dynamic` says may vary.
Done CheckMarkedSizes(Tracer& t);

}  // namespace dynamo::tracer
