#include "graph/verifier.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "graph/attributes.h"
#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/size.h"
#include "graph/text.h"
#include "graph/type_rules.h"

namespace dynamo::graph {
namespace {

absl::Status Demand(bool holds, std::string_view rule) {
  return holds ? absl::OkStatus() : absl::InvalidArgumentError(rule);
}

// Whether each stride steps over all that the smaller ones cover. Symbolic layouts are trusted.
bool AreDisjointStrides(SizeSpan sizes, SizeSpan strides) {
  if (!AreValidStrides(sizes, strides)) return false;
  absl::InlinedVector<std::pair<std::int64_t, std::int64_t>, 6> dims;
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] == 0 || !sizes[d].is_constant() || !strides[d].is_constant()) return true;
    if (sizes[d] != 1) dims.emplace_back(strides[d].constant(), sizes[d].constant());
  }
  std::ranges::sort(dims);
  std::int64_t last = 0;
  for (const auto& [stride, size] : dims) {
    if (stride <= last) return false;
    last += stride * (size - 1);
  }
  return true;
}

absl::Status VerifyCall(const Graph& graph, const op::Call& call, ValueSpan operands,
                        absl::Span<const TensorType> results) {
  bool valid = call.operand_strides.size() == operands.size() && call.result_strides.size() == results.size();
  for (std::size_t i = 0; valid && i < operands.size(); ++i) {
    valid = IsDefined(graph, operands[i]) && AreValidStrides(graph.sizes(operands[i]), call.operand_strides[i]);
  }
  for (std::size_t i = 0; valid && i < results.size(); ++i) {
    valid = AreValidSizes(results[i].sizes) && AreValidStrides(results[i].sizes, call.result_strides[i]);
  }
  if (!valid) return absl::InvalidArgumentError("call needs valid sizes and strides for each operand and result");
  return Demand(call.has_effects || !call.writes_outside, "a call that writes outside must also have effects");
}

absl::Status VerifyStoredNode(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  for (ValueId operand : node.operands) {
    if (!IsDefined(graph, operand) || graph.producer_id(operand) >= id) {
      return absl::InvalidArgumentError("an operand is not defined before it is read");
    }
  }
  absl::InlinedVector<TensorType, 1> types;
  for (ValueId result : node.results) types.push_back(graph.type(result));
  return VerifyNode(graph, node.op, node.operands, types);
}

}  // namespace

absl::Status VerifyNode(const Graph& graph, const Op& op, ValueSpan operands, absl::Span<const TensorType> results) {
  if (const auto* call = std::get_if<op::Call>(&op)) return VerifyCall(graph, *call, operands, results);
  if (std::holds_alternative<op::Check>(op)) {
    return Demand(results.empty() && operands.size() == 1 && IsDefined(graph, operands[0]) &&
                      graph.dtype(operands[0]) == DType::kBool,
                  "check takes one bool operand and has no result");
  }
  if (results.size() != 1) return absl::InvalidArgumentError(absl::StrCat(OpName(op), " has one result"));
  const absl::StatusOr<TensorType> type = InferType(graph, op, operands, results[0]);
  if (!type.ok()) return type.status();
  if (*type != results[0]) {
    return absl::InvalidArgumentError(
        absl::StrCat(OpName(op), " gives ", ToString(*type), ", not ", ToString(results[0])));
  }
  return absl::OkStatus();
}

absl::Status VerifyOutput(const Graph& graph, const Output& output) {
  if (!IsDefined(graph, output.value)) return absl::InvalidArgumentError("an output is an undefined value");
  return Demand(AreDisjointStrides(graph.sizes(output.value), output.strides),
                "an output needs a stride for each dimension, and may not overlap itself");
}

absl::Status VerifyWriteBack(const Graph& graph, const WriteBack& write_back) {
  if (!IsDefined(graph, write_back.value) || write_back.input < 0 || write_back.input >= std::ssize(graph.inputs())) {
    return absl::InvalidArgumentError("a write-back names an undefined value or input");
  }
  const TensorType& value = graph.type(write_back.value);
  const TensorType& input = graph.type(graph.inputs()[write_back.input]);
  if (value.dtype != input.dtype) return absl::InvalidArgumentError("a write-back needs the dtype of its input");
  if (!AreDisjointStrides(value.sizes, write_back.strides)) {
    return absl::InvalidArgumentError("a write-back needs a stride for each dimension, and may not overlap itself");
  }
  const Size end = write_back.offset + StorageExtent(value.sizes, write_back.strides);
  const Size limit = StorageExtent(input.sizes, graph.input_strides(write_back.input));
  return Demand(value.elements() == 0 || (AreValidSizes({write_back.offset}) && !ProvablyLess(limit, end)),
                "a write-back reaches outside its input");
}

absl::Status Verify(const Graph& graph) {
  int inputs = 0;
  for (NodeId id{0}; id.index < graph.num_nodes(); ++id.index) {
    absl::Status status = VerifyStoredNode(graph, id);
    if (const auto* input = graph.node(id).As<op::Input>()) {
      status.Update(Demand(input->index == inputs++, "inputs are numbered in order"));
    }
    if (!status.ok()) return absl::InvalidArgumentError(absl::StrCat("node ", id.index, ": ", status.message()));
  }
  absl::Status status;
  for (const WriteBack& write_back : graph.write_backs()) status.Update(VerifyWriteBack(graph, write_back));
  for (const Output& output : graph.outputs()) status.Update(VerifyOutput(graph, output));
  return status;
}

}  // namespace dynamo::graph
