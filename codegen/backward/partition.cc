#include "codegen/backward/partition.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "codegen/backward/flow_network.h"
#include "codegen/passes/layout.h"
#include "graph/builder.h"

namespace dynamo::codegen {
namespace {

using graph::Graph;
using graph::Node;
using graph::NodeId;
using graph::ValueId;
namespace op = graph::op;

// What saving a value costs beyond its bytes.
constexpr int64_t kBytesPerSaved = 64;

bool IsTemplate(const Node& node) {
  return node.Is<op::Matmul>() || node.Is<op::Convolution>() || node.Is<op::Attention>();
}

bool IsCheap(const Node& node) {
  return node.Is<op::Constant>() || node.Is<op::Iota>() || node.Is<op::Pointwise>() || node.Is<op::Reindex>() ||
         node.Is<op::Pad>() || node.Is<op::Concat>();
}

// Copies nodes of a graph into a new one.
class Extractor {
 public:
  explicit Extractor(const Graph& from) : from_(from), copies_(from.num_values()) {}

  graph::Builder& builder() { return builder_; }
  ValueId& operator[](ValueId value) { return copies_[value.index]; }

  // Values that already have a copy keep it.
  void Copy(const Node& node) {
    graph::ValueIds operands;
    for (const ValueId operand : node.operands) operands.push_back(copies_[operand.index]);
    const graph::ValueIds results = builder_.Clone(from_, node, operands);
    for (size_t k = 0; k < results.size(); ++k) {
      if (ValueId& copy = copies_[node.results[k].index]; !copy.valid()) copy = results[k];
    }
  }

 private:
  const Graph& from_;
  graph::Builder builder_;
  std::vector<ValueId> copies_;
};

class Partitioner {
 public:
  Partitioner(const Graph& joint, const ForwardPart& part)
      : joint_(joint),
        part_(part),
        own_outputs_(joint.outputs().first(part.lasting_outputs.size())),
        gradients_(joint.outputs().subspan(own_outputs_.size())),
        in_backward_(joint.num_nodes()),
        in_forward_(joint.num_nodes()),
        lasting_(joint.num_values()) {
    for (int i = 0; i < std::ssize(own_outputs_); ++i) {
      if (part.lasting_outputs[i]) lasting_[own_outputs_[i].value.index] = {false, i};
    }
    for (int i = 0; i < std::ssize(part.lasting_inputs); ++i) {
      if (part.lasting_inputs[i]) lasting_[joint.inputs()[i].index] = {true, i};
    }
    AssignNodes();
  }

  absl::StatusOr<Partition> Split() const {
    if (std::ranges::any_of(joint_.write_backs(), [&](const graph::WriteBack& write) {
          return write.input >= std::ssize(part_.lasting_inputs) || in_backward_[Producer(write.value)];
        })) {
      return absl::UnimplementedError("the backward pass writes to a tensor that it is given");
    }
    Extractor forward = BeginForward();
    Extractor backward(joint_);
    Partition partition;
    PreferredLayouts layouts(joint_);
    int output_count = static_cast<int>(own_outputs_.size());
    for (const ValueId value : ChooseSaved()) {
      const std::optional<Partition::Saved>& lasting = lasting_[value.index];
      const graph::Sizes strides = !lasting            ? DenseStrides(joint_.sizes(value), layouts.Order(value))
                                   : lasting->is_input ? joint_.input_strides(lasting->index)
                                                       : own_outputs_[lasting->index].strides;
      if (!lasting) forward.builder().Output(forward[value], strides);
      partition.saved.push_back(lasting ? *lasting : Partition::Saved{false, output_count++});
      backward[value] = backward.builder().Input(joint_.type(value), strides);
    }
    FinishBackward(backward);

    absl::StatusOr<Graph> graph = std::move(forward.builder()).Finish();
    if (!graph.ok()) return graph.status();
    partition.forward = *std::move(graph);
    graph = std::move(backward.builder()).Finish();
    if (!graph.ok()) return graph.status();
    partition.backward = *std::move(graph);
    return partition;
  }

 private:
  int Producer(ValueId value) const { return joint_.producer_id(value).index; }
  const Node& NodeAt(int position) const { return joint_.node(NodeId{position}); }

  // Marks the nodes that each pass must run. Others may run in either.
  void AssignNodes() {
    const auto spread_backward = [&](const auto& starts_backward) {
      for (int i = 0; i < joint_.num_nodes(); ++i) {
        const auto is_late = [&](ValueId operand) { return static_cast<bool>(in_backward_[Producer(operand)]); };
        if (starts_backward(i) || std::ranges::any_of(NodeAt(i).operands, is_late)) in_backward_[i] = true;
      }
    };
    spread_backward([&](int i) {
      const auto* input = NodeAt(i).As<op::Input>();
      const auto* call = NodeAt(i).As<op::Call>();
      return (input != nullptr && input->index >= std::ssize(part_.lasting_inputs)) ||
             (call != nullptr && call->id >= part_.call_count);
    });
    for (const graph::Output& output : own_outputs_) in_forward_[Producer(output.value)] = true;
    for (const graph::WriteBack& write : joint_.write_backs()) in_forward_[Producer(write.value)] = true;
    for (int i = joint_.num_nodes(); i-- > 0;) {
      if (!in_backward_[i] && (NodeAt(i).HasEffects() || NodeAt(i).Is<op::Input>())) in_forward_[i] = true;
      if (!in_forward_[i]) continue;
      for (const ValueId operand : NodeAt(i).operands) in_forward_[Producer(operand)] = true;
    }
    // A forward pass whose gradients are never asked for should not have paid for them.
    spread_backward([&](int i) { return IsTemplate(NodeAt(i)) && !in_forward_[i]; });
  }

  int64_t CostOfSaving(ValueId value) const {
    if (lasting_[value.index]) return 0;
    const int64_t bytes = kBytesPerSaved + TypicalElements(joint_, value) * ByteSize(joint_.dtype(value));
    // A view of as many elements is never better than its source, and may need a copy.
    return joint_.producer(value).Is<op::Reindex>() ? bytes + bytes / 8 : bytes;
  }

  // Each value is an edge from vertex 2i to 2i + 1, and cutting it means saving the value.
  std::vector<ValueId> ChooseSaved() const {
    const int source = 2 * joint_.num_values();
    const int sink = source + 1;
    FlowNetwork network(sink + 1);
    const auto feed = [&](ValueId value, int to) {
      if (!in_backward_[Producer(value)]) network.AddEdge(2 * value.index + 1, to, FlowNetwork::kUnlimited);
    };
    for (const graph::Output& gradient : gradients_) feed(gradient.value, sink);
    for (int i = 0; i < joint_.num_nodes(); ++i) {
      const Node& node = NodeAt(i);
      if (in_backward_[i]) {
        for (const ValueId operand : node.operands) feed(operand, sink);
        continue;
      }
      for (const ValueId value : node.results) {
        network.AddEdge(2 * value.index, 2 * value.index + 1, CostOfSaving(value));
        if (in_forward_[i] && !IsCheap(node)) {
          network.AddEdge(source, 2 * value.index, FlowNetwork::kUnlimited);
        } else {
          for (const ValueId operand : node.operands) feed(operand, 2 * value.index);
        }
      }
    }
    const std::vector<bool> is_late = std::move(network).SinkSide(source, sink);
    std::vector<ValueId> saved;
    for (int i = 0; i < source; i += 2) {
      if (!is_late[i] && is_late[i + 1]) saved.push_back(ValueId{i / 2});
    }
    return saved;
  }

  // The builder drops the nodes that nothing turns out to need.
  Extractor BeginForward() const {
    Extractor forward(joint_);
    for (int i = 0; i < joint_.num_nodes(); ++i) {
      if (!in_backward_[i]) forward.Copy(NodeAt(i));
    }
    for (const graph::Output& output : own_outputs_) forward.builder().Output(forward[output.value], output.strides);
    for (const graph::WriteBack& write : joint_.write_backs()) {
      forward.builder().WriteBack(write.input, forward[write.value], write.offset, write.strides);
    }
    return forward;
  }

  // A value is computed again right before its first use, so that it is not kept for longer than it has to be.
  void FinishBackward(Extractor& backward) const {
    for (int i = static_cast<int>(part_.lasting_inputs.size()); i < std::ssize(joint_.inputs()); ++i) {
      backward[joint_.inputs()[i]] = backward.builder().Input(joint_.type(joint_.inputs()[i]), joint_.input_strides(i));
    }
    for (int i = 0; i < joint_.num_nodes(); ++i) {
      if (!in_backward_[i] || NodeAt(i).Is<op::Input>()) continue;
      Recompute(NodeAt(i).operands, backward);
      backward.Copy(NodeAt(i));
    }
    for (const graph::Output& gradient : gradients_) {
      Recompute({gradient.value}, backward);
      backward.builder().Output(backward[gradient.value], gradient.strides);
    }
  }

  void Recompute(graph::ValueSpan values, Extractor& backward) const {
    std::vector<ValueId> wanted(values.begin(), values.end());
    const auto is_missing = [&](ValueId value) { return !backward[value].valid(); };
    while (!wanted.empty()) {
      const Node& node = joint_.producer(wanted.back());
      if (!is_missing(wanted.back())) {
        wanted.pop_back();
      } else if (std::ranges::none_of(node.operands, is_missing)) {
        backward.Copy(node);
      } else {
        wanted.insert(wanted.end(), node.operands.begin(), node.operands.end());
      }
    }
  }

  const Graph& joint_;
  const ForwardPart& part_;
  std::span<const graph::Output> own_outputs_;
  std::span<const graph::Output> gradients_;
  std::vector<bool> in_backward_;  // By node.
  std::vector<bool> in_forward_;
  std::vector<std::optional<Partition::Saved>> lasting_;  // By value.
};

}  // namespace

absl::StatusOr<Partition> PartitionJoint(const Graph& joint, const ForwardPart& part) {
  return Partitioner(joint, part).Split();
}

}  // namespace dynamo::codegen
