#include "codegen/fusion/homes.h"

#include <algorithm>

namespace dynamo::codegen {

using graph::Sizes;
using graph::ValueId;
namespace op = graph::op;

Homes::Homes(const graph::Graph& graph, Grouping& grouping)
    : graph_(graph), grouping_(grouping), layouts_(graph), requests_(graph.num_values()) {
  grouping.homes.resize(graph.num_values());
  const auto add_buffer = [&](Buffer::Kind kind, int index, graph::SizeSpan strides) {
    grouping.buffers.push_back({kind, index});
    return View{static_cast<int>(grouping.buffers.size()) - 1, 0, Sizes(strides.begin(), strides.end())};
  };
  for (int i = 0; i < static_cast<int>(graph.inputs().size()); ++i) {
    grouping.homes[graph.inputs()[i].index] = add_buffer(Buffer::Kind::kInput, i, graph.input_strides(i));
  }
  const auto result_strides = [&](ValueId result) {
    const graph::Node& node = graph.producer(result);
    return node.As<op::Call>()->result_strides[result.index - node.result().index];
  };
  for (int i = 0; i < static_cast<int>(graph.outputs().size()); ++i) {
    const auto& [value, strides] = graph.outputs()[i];
    if (ElementCount(graph, value) == 0) continue;
    const View view = add_buffer(Buffer::Kind::kOutput, i, strides);
    if (graph.producer(value).Is<op::Call>() && !SameStrides(value, view.strides, result_strides(value))) {
      requests_[value.index].copies.push_back(view);
    } else {
      StoreIn(value, view, kAfterEveryGroup);
    }
  }
  for (const graph::Node& node : graph.nodes()) {
    if (!node.Is<op::Call>()) continue;
    for (ValueId result : node.results) Reserve(result, result_strides(result), kAfterEveryGroup);
  }
}

View Homes::NewTemporary(ValueId like, const Sizes& strides) {
  const graph::Size elements = graph::StorageExtent(graph_.sizes(like), strides);
  grouping_.buffers.push_back({.bytes = elements * graph::ByteSize(graph_.dtype(like))});
  return {static_cast<int>(grouping_.buffers.size()) - 1, 0, strides};
}

View Homes::Ensure(ValueId value) { return Reserve(value, StridesOf(value, PreferredOrder(value)), kAfterEveryGroup); }

void Homes::Rehouse(ValueId value) {
  grouping_.homes[value.index].reset();
  Ensure(value);
}

void Homes::StoreIn(ValueId value, const View& view, int reader) {
  Requests& requests = requests_[value.index];
  requests.first_reader = std::max(requests.first_reader, reader);
  if (Find(value)) {
    requests.copies.push_back(view);
  } else {
    grouping_.homes[value.index] = view;
  }
}

View Homes::AnyStrides(ValueId value, int reader, const std::optional<DimOrder>& order) {
  const graph::Node& node = graph_.producer(value);
  if (node.Is<op::Reindex>()) {
    const DimOrder preferred = PreferredOrder(node.operands[0]);
    const DimOrder behind = OrderBehind(value, order.value_or(RowMajor(graph_.type(value).rank())));
    for (const DimOrder& source_order : {order ? behind : preferred, order ? preferred : behind}) {
      if (std::optional<View> view = ViewSource(value, source_order, reader, nullptr)) return *view;
    }
  }
  return Reserve(value, StridesOf(value, order ? *order : PreferredOrder(value)), reader);
}

std::optional<View> Homes::ExactStrides(ValueId value, const Sizes& strides, int reader) {
  if (ElementCount(graph_, value) == 0) return NewTemporary(value, strides);
  if (graph_.producer(value).Is<op::Reindex>()) {
    std::optional<View> view = ViewSource(value, OrderBehind(value, OrderOfStrides(strides)), reader, &strides);
    if (view) return view;
  }
  const bool possible =
      Find(value) ? SameStrides(value, Find(value)->strides, strides) : !MayOverlapItself(graph_.sizes(value), strides);
  return possible ? std::optional(Reserve(value, strides, reader)) : std::nullopt;
}

View Homes::Reserve(ValueId value, const Sizes& strides, int reader) {
  std::optional<View>& home = grouping_.homes[value.index];
  if (!home) home = NewTemporary(value, strides);
  requests_[value.index].first_reader = std::max(FirstReader(value), reader);
  return *home;
}

Sizes Homes::StridesOf(ValueId value, graph::DimSpan order) const {
  return Find(value) ? Find(value)->strides : DenseStrides(graph_.sizes(value), order);
}

std::optional<View> Homes::ViewSource(ValueId value, graph::DimSpan source_order, int reader, const Sizes* required) {
  const graph::Node& node = graph_.producer(value);
  const Sizes source_strides = StridesOf(node.operands[0], source_order);
  const graph::Size offset = graph::Dot(node.As<op::Reindex>()->coordinates, source_strides);
  const std::optional<Sizes> strides = LinearStrides(offset, graph::Coordinates(graph_.sizes(value)));
  if (!strides || (required != nullptr && !SameStrides(value, *strides, *required))) return std::nullopt;
  const View source = Reserve(node.operands[0], source_strides, reader);
  return View{source.buffer, source.offset + FixedPart(offset), *strides};
}

DimOrder Homes::OrderBehind(ValueId reindex, graph::DimSpan order) const {
  return SourceOrder(*graph_.producer(reindex).As<op::Reindex>(), graph_.sizes(reindex), order);
}

bool Homes::SameStrides(ValueId value, const Sizes& a, const Sizes& b) const {
  const Sizes& sizes = graph_.sizes(value);
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (!ProvablyLessEqual(sizes[d], 1) && a[d] != b[d]) return false;
  }
  return true;
}

}  // namespace dynamo::codegen
