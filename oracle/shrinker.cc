#include "oracle/shrinker.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/builder.h"
#include "graph/graph.h"
#include "graph/size.h"

namespace dynamo::oracle {
namespace {

namespace op = graph::op;
using graph::Graph;
using graph::Node;
using graph::Size;
using graph::Sizes;
using graph::TensorType;
using graph::ValueId;

// One simplification. Unset fields change nothing.
struct Edit {
  const void* dropped = nullptr;  // An output, a write-back or a check.
  ValueId only_output;            // Replaces all outputs and write-backs.
  ValueId replaced;               // By `replacement`, or else by a new input.
  ValueId replacement;
  Size old_extent = -1;
  Size new_extent = -1;
  bool row_major = false;
};

class Rebuilder {
 public:
  Rebuilder(const Graph& graph, const Edit& edit) : graph_(graph), edit_(edit), renamed_(graph.num_values()) {}

  absl::StatusOr<Graph> Rebuild() && {
    const std::vector<bool> read = FindReadValues();
    for (const Node& node : graph_.nodes()) {
      if (&node == edit_.dropped || (node.Is<op::Input>() && !read[node.result().index])) continue;
      Copy(node);
    }
    if (edit_.only_output.valid()) {
      b_.Output(renamed_[edit_.only_output.index]);
    } else {
      CopyBorder();
    }
    return std::move(b_).Finish();
  }

 private:
  std::vector<bool> FindReadValues() const {
    std::vector<bool> read(graph_.num_values());
    for (const Node& node : graph_.nodes()) {
      for (ValueId operand : node.operands) read[operand.index] = true;
    }
    for (const graph::Output& output : graph_.outputs()) read[output.value.index] = true;
    for (const graph::WriteBack& write : graph_.write_backs()) {
      read[write.value.index] = read[graph_.inputs()[write.input].index] = true;
    }
    return read;
  }

  TensorType Resized(ValueId value) const {
    TensorType type = graph_.type(value);
    std::ranges::replace(type.sizes, edit_.old_extent, edit_.new_extent);
    return type;
  }

  // The strides for what `value` has become. The old ones still serve a tensor that has shrunk.
  Sizes Layout(ValueId value, const Sizes& sizes, const Sizes& strides) const {
    if (edit_.row_major || sizes.size() != strides.size()) return graph::ContiguousStrides(sizes);
    return Product(sizes).constant() <= graph_.type(value).elements().constant() ? strides
                                                                                 : graph::ContiguousStrides(sizes);
  }

  void Copy(const Node& node) {
    graph::ValueIds operands;
    for (ValueId operand : node.operands) operands.push_back(renamed_[operand.index]);
    graph::ValueIds results = CopyWithOperands(node, operands);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (node.results[i] == edit_.replaced) {
        results[i] = edit_.replacement.valid() ? renamed_[edit_.replacement.index] : b_.Input(b_.type(results[i]));
      }
      renamed_[node.results[i].index] = results[i];
    }
  }

  // The primitives that declare their sizes are resized here. The builder infers the rest, or finds that they clash.
  graph::ValueIds CopyWithOperands(const Node& node, graph::ValueSpan operands) {
    if (node.results.size() != 1) return b_.Clone(graph_, node, operands);
    const TensorType type = Resized(node.result());
    const Sizes at = graph::Coordinates(type.sizes);
    if (const auto* input = node.As<op::Input>()) {
      return {b_.Input(type, Layout(node.result(), type.sizes, input->strides))};
    }
    if (const auto* constant = node.As<op::Constant>()) return {b_.Constant(constant->value, type.sizes)};
    if (const auto* iota = node.As<op::Iota>())
      return {b_.Iota(SubstituteCoordinates(iota->expression, at), type.sizes)};
    if (const auto* reindex = node.As<op::Reindex>()) {
      return {b_.Reindex(operands[0], type.sizes, graph::SubstituteCoordinates(reindex->coordinates, at))};
    }
    return b_.Clone(graph_, node, operands);
  }

  void CopyBorder() {
    for (const graph::Output& output : graph_.outputs()) {
      const ValueId value = renamed_[output.value.index];
      if (&output != edit_.dropped) b_.Output(value, Layout(output.value, b_.sizes(value), output.strides));
    }
    for (const graph::WriteBack& write : graph_.write_backs()) {
      if (&write == edit_.dropped) continue;
      const auto inputs = b_.graph().inputs();
      const auto input = std::ranges::find(inputs, renamed_[graph_.inputs()[write.input].index]) - inputs.begin();
      b_.WriteBack(static_cast<int>(input), renamed_[write.value.index], write.offset, write.strides);
    }
  }

  const Graph& graph_;
  const Edit& edit_;
  graph::Builder b_;
  std::vector<ValueId> renamed_;
};

// Every accepted edit lowers this, so shrinking ends.
auto Weight(const Graph& graph) {
  std::int64_t extents = 0;
  for (ValueId value{0}; value.index < graph.num_values(); ++value.index) {
    for (Size size : graph.sizes(value)) extents += size.constant();
  }
  int odd_layouts = 0;
  const auto count_layout = [&](ValueId value, const Sizes& strides) {
    odd_layouts += strides == graph::ContiguousStrides(graph.sizes(value)) ? 0 : 1;
  };
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) count_layout(graph.inputs()[i], graph.input_strides(i));
  for (const graph::Output& output : graph.outputs()) count_layout(output.value, output.strides);
  return std::tuple(graph.num_nodes() - std::ssize(graph.inputs()), graph.write_backs().size(), graph.outputs().size(),
                    graph.inputs().size(), extents, odd_layouts);
}

std::vector<Edit> Edits(const Graph& graph) {
  std::vector<Edit> edits;
  std::set<std::int64_t, std::greater<>> extents;
  for (ValueId value{0}; value.index < graph.num_values(); ++value.index) {
    if (!graph.producer(value).operands.empty()) edits.emplace_back().only_output = value;
    for (Size size : graph.sizes(value)) extents.insert(size.constant());
  }
  for (const graph::Output& output : graph.outputs()) edits.emplace_back().dropped = &output;
  for (const graph::WriteBack& write : graph.write_backs()) edits.emplace_back().dropped = &write;
  for (int i = graph.num_nodes() - 1; i >= 0; --i) {
    const Node& node = graph.nodes()[i];
    if (node.Is<op::Check>()) edits.emplace_back().dropped = &node;
    if (node.results.empty() || node.Is<op::Input>()) continue;
    edits.emplace_back().replaced = node.result();
    for (ValueId operand : node.operands) {
      if (graph.type(operand) != graph.type(node.result())) continue;
      edits.emplace_back().replaced = node.result();
      edits.back().replacement = operand;
    }
  }
  edits.emplace_back();  // Rebuilding alone drops the inputs that nothing reads.
  edits.emplace_back().row_major = true;
  for (std::int64_t extent : extents) {
    for (std::int64_t smaller : std::set<std::int64_t>{1, 2, extent / 2, extent - 16}) {
      if (smaller < 1 || smaller >= extent) continue;
      edits.emplace_back().old_extent = extent;
      edits.back().new_extent = smaller;
    }
  }
  return edits;
}

}  // namespace

std::vector<Graph> SmallerGraphs(const Graph& graph) {
  std::vector<Graph> smaller;
  const auto weight = Weight(graph);
  for (const Edit& edit : Edits(graph)) {
    absl::StatusOr<Graph> edited = Rebuilder(graph, edit).Rebuild();
    if (edited.ok() && Weight(*edited) < weight) smaller.push_back(*std::move(edited));
  }
  return smaller;
}

}  // namespace dynamo::oracle
