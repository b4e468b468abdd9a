#include "codegen/passes/layout.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

namespace dynamo::codegen {

using graph::Size;
using graph::ValueId;
namespace op = graph::op;

namespace {

// `expression` where coordinate `dim` is `position` and the others are 0.
int64_t ValueAlong(Size expression, int dim, int64_t position) {
  return expression.Evaluate([&](const graph::Atom& symbol) {
    return symbol.self.is_fixed() ? HintOf(symbol.self) : symbol.index == dim ? position : 0;
  });
}

int64_t DistinctElements(graph::SizeSpan sizes, graph::SizeSpan strides) {
  int64_t count = 1;
  for (size_t d = 0; d < sizes.size(); ++d) count *= strides[d] == 0 ? 1 : HintOf(sizes[d]);
  return count;
}

DimOrder WithoutDims(graph::DimSpan order, graph::DimSpan dropped) {
  DimOrder kept;
  for (int dim : order) {
    if (std::ranges::binary_search(dropped, dim)) continue;
    kept.push_back(dim - static_cast<int>(std::ranges::lower_bound(dropped, dim) - dropped.begin()));
  }
  return kept;
}

}  // namespace

Ints Constants(graph::SizeSpan sizes) {
  Ints constants;
  for (Size size : sizes) constants.push_back(size.constant());
  return constants;
}

Ints Hints(graph::SizeSpan sizes) {
  Ints hints;
  for (Size size : sizes) hints.push_back(HintOf(size));
  return hints;
}

int64_t TypicalElements(const graph::Graph& graph, ValueId value) { return HintOf(ElementCount(graph, value)); }

Size ElementCount(const graph::Graph& graph, ValueId value) { return graph.type(value).elements(); }

DimOrder RowMajor(int rank) {
  DimOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

DimOrder ChannelsLast(int rank) { return WithInnermost(RowMajor(rank), 1); }

DimOrder WithInnermost(DimOrder order, int dim) {
  order.erase(std::ranges::find(order, dim));
  order.push_back(dim);
  return order;
}

DimOrder OrderOfStrides(graph::SizeSpan strides) {
  DimOrder order = RowMajor(static_cast<int>(strides.size()));
  DimOrder moving;
  for (int dim : order) {
    if (strides[dim] != 0) moving.push_back(dim);
  }
  std::ranges::sort(moving, {}, [&](int dim) { return std::pair(-std::abs(HintOf(strides[dim])), dim); });
  const int* next = moving.data();
  for (int& dim : order) {
    if (strides[dim] != 0) dim = *next++;
  }
  return order;
}

graph::Sizes DenseStrides(graph::SizeSpan sizes, graph::DimSpan order) {
  graph::Sizes strides(sizes.size());
  Size stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    if (sizes[order[i]] != 0) stride *= sizes[order[i]];
  }
  return strides;
}

bool MayOverlapItself(graph::SizeSpan sizes, graph::SizeSpan strides) {
  const DimOrder order = OrderOfStrides(strides);
  Size reach = 0;
  for (size_t i = order.size(); i-- > 0;) {
    const int dim = order[i];
    if (ProvablyLessEqual(sizes[dim], 1)) continue;
    const Size step = HintOf(strides[dim]) < 0 ? -strides[dim] : strides[dim];
    if (!ProvablyLess(reach, step)) return true;
    reach += step * (sizes[dim] - 1);
  }
  return false;
}

std::optional<graph::Sizes> LinearStrides(Size offset, graph::SizeSpan variables) {
  graph::Sizes strides;
  for (Size variable : variables) {
    const std::optional<Size> stride = variable.is_constant() ? 0 : StrideAlong(offset, variable);
    if (!stride) return std::nullopt;
    strides.push_back(*stride);
  }
  return strides;
}

DimOrder SourceOrder(const op::Reindex& reindex, graph::SizeSpan result_sizes, graph::DimSpan result_order) {
  // A source dimension ranks by the outermost result dimension that moves it, then by how seldom that moves it.
  const auto rank_of = [&](Size coordinate) -> std::pair<int, int64_t> {
    for (int place = 0; place < static_cast<int>(result_order.size()); ++place) {
      const int dim = result_order[place];
      const int64_t extent = HintOf(result_sizes[dim]);
      if (extent <= 1 || !coordinate.DependsOn(graph::Coordinate(dim, result_sizes[dim]))) continue;
      int64_t period = 1;
      while (period < extent && ValueAlong(coordinate, dim, period) == ValueAlong(coordinate, dim, 0)) period *= 2;
      return {place, -period};
    }
    return {-1, 0};
  };
  absl::InlinedVector<std::pair<int, int64_t>, 6> ranks;
  for (Size coordinate : reindex.coordinates) ranks.push_back(rank_of(coordinate));
  DimOrder order = RowMajor(static_cast<int>(ranks.size()));
  std::ranges::sort(order, {}, [&](int dim) { return std::pair(ranks[dim], dim); });
  return order;
}

DimOrder PreferredLayouts::Order(ValueId value) {
  while (static_cast<int>(preferences_.size()) <= value.index) {
    preferences_.push_back(Infer(ValueId{static_cast<int32_t>(preferences_.size())}));
  }
  return preferences_[value.index].order;
}

PreferredLayouts::Preference PreferredLayouts::Infer(ValueId value) const {
  const graph::Node& node = graph_.producer(value);
  const int rank = graph_.type(value).rank();
  const int64_t elements = TypicalElements(graph_, value);
  const auto of_strides = [&](graph::SizeSpan strides) {
    return Preference{OrderOfStrides(strides), DistinctElements(graph_.sizes(value), strides)};
  };
  if (const auto* input = node.As<op::Input>()) return of_strides(input->strides);
  if (const auto* call = node.As<op::Call>())
    return of_strides(call->result_strides[value.index - node.result().index]);
  if (node.Is<op::Constant>() || node.Is<op::Iota>()) return {RowMajor(rank), 0};
  if (node.Is<op::Reindex>()) return ThroughReindex(node);
  if (node.Is<op::Pointwise>() || node.Is<op::Pad>() || node.Is<op::Concat>()) return Heaviest(node.operands);
  if (node.Is<op::Gather>()) return {RowMajor(rank), elements};

  // A template's result weighs double, since storing it any other way than the template's costs most.
  if (node.Is<op::Matmul>()) return {RowMajor(rank), 2 * elements};
  if (node.Is<op::Convolution>()) return {ChannelsLast(rank), 2 * elements};
  const DimOrder& order = preferences_[node.operands[0].index].order;
  if (node.Is<op::Attention>()) return {WithInnermost(order, rank - 1), 2 * elements};
  if (const auto* reduce = node.As<op::Reduce>()) return {WithoutDims(order, reduce->dims), elements};
  return {order, elements};  // A scatter or a scan.
}

PreferredLayouts::Preference PreferredLayouts::Heaviest(graph::ValueSpan operands) const {
  const auto weight = [&](ValueId operand) { return preferences_[operand.index].weight; };
  return preferences_[std::ranges::max_element(operands, {}, weight)->index];
}

PreferredLayouts::Preference PreferredLayouts::ThroughReindex(const graph::Node& node) const {
  const Preference& source = preferences_[node.operands[0].index];
  const Size offset =
      graph::Dot(node.As<op::Reindex>()->coordinates, DenseStrides(graph_.sizes(node.operands[0]), source.order));
  const graph::Sizes& sizes = graph_.sizes(node.result());
  graph::Sizes steps;
  for (int dim = 0; dim < static_cast<int>(sizes.size()); ++dim) {
    steps.push_back(!ProvablyLessEqual(sizes[dim], 1) ? ValueAlong(offset, dim, 1) - ValueAlong(offset, dim, 0) : 0);
  }
  return {OrderOfStrides(steps), std::min(source.weight, 2 * DistinctElements(sizes, steps))};
}

std::optional<graph::ValueId> NarrowSource(const graph::Graph& graph, graph::ValueId value) {
  const graph::Node& node = graph.producer(value);
  const auto* pointwise = node.As<graph::op::Pointwise>();
  const bool widens = pointwise != nullptr && pointwise->op == graph::ScalarOp::kCast &&
                      graph.dtype(value) == graph::DType::kF32 && IsStorageOnly(graph.dtype(node.operands[0]));
  return widens ? std::optional(node.operands[0]) : std::nullopt;
}

}  // namespace dynamo::codegen
