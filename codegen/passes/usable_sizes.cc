#include "codegen/passes/usable_sizes.h"

#include <cstdint>

#include "graph/size_context.h"

namespace dynamo::codegen {

absl::Status RequireUsableSizes(const graph::Graph& graph) {
  constexpr int64_t kMaxElements = int64_t{1} << 44;
  for (graph::ValueId value{0}; value.index < graph.num_values(); ++value.index) {
    for (const graph::Size size : graph.sizes(value)) {
      if (size.is_constant()) continue;
      if (!Holds(Less(0, size))) return absl::UnimplementedError("a symbolic size is 0");
      // It would get a loop without a variable.
      if (size.range().max == 1) return absl::UnimplementedError("a symbolic size can only be 1");
    }
    if (HintOf(graph.type(value).elements()) > kMaxElements) {
      return absl::UnimplementedError("the graph has a tensor with more than 2^44 elements");
    }
  }
  return absl::OkStatus();
}

}  // namespace dynamo::codegen
