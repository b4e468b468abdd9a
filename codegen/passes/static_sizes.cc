#include "codegen/passes/static_sizes.h"

#include <algorithm>
#include <cstdint>
#include <variant>

namespace dynamo::codegen {
namespace {

using graph::Size;
namespace op = graph::op;

constexpr int64_t kMaxElements = int64_t{1} << 44;

bool IsStatic(Size size) {
  return size.is_constant() || std::ranges::all_of(size.Symbols(), [](Size symbol) {
           return symbol.AsAtom()->family == graph::kCoordinateFamily;
         });
}

bool AreStatic(graph::SizeSpan sizes) { return std::ranges::all_of(sizes, IsStatic); }

struct HasStaticAttributes {
  bool operator()(const op::Input& input) const { return AreStatic(input.strides); }
  bool operator()(const op::Iota& iota) const { return IsStatic(iota.expression); }
  bool operator()(const op::Reindex& reindex) const { return AreStatic(reindex.coordinates); }
  bool operator()(const op::Gather& gather) const { return AreStatic(gather.coordinates); }
  bool operator()(const op::Scatter& scatter) const { return AreStatic(scatter.coordinates); }
  bool operator()(const op::Pad& pad) const { return AreStatic(pad.low) && AreStatic(pad.high); }
  bool operator()(const op::Convolution& convolution) const {
    return AreStatic(convolution.stride) && AreStatic(convolution.padding) && AreStatic(convolution.dilation);
  }
  bool operator()(const op::Call& call) const {
    return std::ranges::all_of(call.operand_strides, AreStatic) && std::ranges::all_of(call.result_strides, AreStatic);
  }
  bool operator()(const auto& /*op_without_sizes*/) const { return true; }
};

}  // namespace

absl::Status RequireStaticSizes(const graph::Graph& graph) {
  bool is_static = true;
  for (const graph::Node& node : graph.nodes()) {
    is_static &= std::visit(HasStaticAttributes{}, node.op);
    for (graph::ValueId result : node.results) {
      if (!AreStatic(graph.sizes(result))) {
        is_static = false;
      } else if (graph.type(result).elements().constant() > kMaxElements) {
        return absl::UnimplementedError("the graph has a tensor with more than 2^44 elements");
      }
    }
  }
  for (const graph::Output& output : graph.outputs()) is_static &= AreStatic(output.strides);
  for (const graph::WriteBack& write : graph.write_backs()) {
    is_static &= IsStatic(write.offset) && AreStatic(write.strides);
  }
  return is_static ? absl::OkStatus() : absl::UnimplementedError("the graph has a size that is not a constant");
}

}  // namespace dynamo::codegen
