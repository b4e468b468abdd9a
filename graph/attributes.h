// The name and attributes of each primitive, listed once for hashing, printing and parsing.

#pragma once

#include <iterator>
#include <string_view>
#include <variant>

#include "graph/graph.h"
#include "graph/scalar.h"

namespace dynamo::graph {

// By position in Op. A pointwise node goes by the name of its scalar op.
inline constexpr std::string_view kPrimitiveNames[] = {
    "input",   "constant", "iota", "",      "reindex", "pad",         "concat",    "gather",
    "scatter", "reduce",   "scan", "check", "matmul",  "convolution", "attention", "call"};
static_assert(std::size(kPrimitiveNames) == std::variant_size_v<Op>);

inline std::string_view OpName(const Op& op) {
  const auto* pointwise = std::get_if<op::Pointwise>(&op);
  return pointwise != nullptr ? Name(pointwise->op) : kPrimitiveNames[op.index()];
}

// Calls `visit(name, field)` for each attribute that OpName() does not convey. `op` is an Op, const or not.
template <typename AnyOp, typename Visit>
void ForEachAttribute(AnyOp& op, Visit visit) {
  if (auto* input = std::get_if<op::Input>(&op)) {
    visit("index", input->index);
    visit("strides", input->strides);
  } else if (auto* constant = std::get_if<op::Constant>(&op)) {
    visit("value", constant->value);
  } else if (auto* iota = std::get_if<op::Iota>(&op)) {
    visit("expression", iota->expression);
  } else if (auto* reindex = std::get_if<op::Reindex>(&op)) {
    visit("at", reindex->coordinates);
  } else if (auto* pad = std::get_if<op::Pad>(&op)) {
    visit("low", pad->low);
    visit("high", pad->high);
    visit("value", pad->value);
  } else if (auto* concat = std::get_if<op::Concat>(&op)) {
    visit("dim", concat->dim);
  } else if (auto* gather = std::get_if<op::Gather>(&op)) {
    visit("at", gather->coordinates);
    visit("indexed_dims", gather->indexed_dims);
  } else if (auto* scatter = std::get_if<op::Scatter>(&op)) {
    visit("at", scatter->coordinates);
    visit("indexed_dims", scatter->indexed_dims);
    visit("accumulate", scatter->accumulate);
  } else if (auto* reduce = std::get_if<op::Reduce>(&op)) {
    visit("kind", reduce->kind);
    visit("dims", reduce->dims);
  } else if (auto* scan = std::get_if<op::Scan>(&op)) {
    visit("kind", scan->kind);
    visit("dim", scan->dim);
  } else if (auto* convolution = std::get_if<op::Convolution>(&op)) {
    visit("stride", convolution->stride);
    visit("padding", convolution->padding);
    visit("dilation", convolution->dilation);
    visit("groups", convolution->groups);
  } else if (auto* attention = std::get_if<op::Attention>(&op)) {
    visit("scale", attention->scale);
    visit("causal", attention->causal);
  } else if (auto* call = std::get_if<op::Call>(&op)) {
    visit("id", call->id);
    visit("operand_strides", call->operand_strides);
    visit("result_strides", call->result_strides);
    visit("has_effects", call->has_effects);
    visit("writes_outside", call->writes_outside);
  }
}

}  // namespace dynamo::graph
