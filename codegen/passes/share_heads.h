// Models with grouped-query attention repeat each key and value head for the query heads that share it. No strides
// describe that view, so it would be copied, although attention can share heads itself.
#pragma once

#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// Has each attention whose keys and values repeat their heads read them unrepeated. Takes a legalised graph.
absl::StatusOr<graph::Graph> ShareHeads(graph::Graph graph);

}  // namespace dynamo::codegen
