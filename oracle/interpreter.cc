#include "oracle/interpreter.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"
#include "graph/text.h"
#include "graph/verifier.h"
#include "oracle/arithmetic.h"
#include "oracle/element.h"
#include "oracle/reductions.h"
#include "oracle/tensor.h"

namespace dynamo::oracle {
namespace {

namespace op = graph::op;
using graph::DType;
using graph::ScalarOp;
using graph::TensorType;

// Over all of a graph's values and buffers, which then take a gibibyte.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 24;

std::int64_t ValueAt(graph::Size expression, const Ints& coordinates) {
  return expression.Evaluate([&](const graph::Atom& symbol) { return coordinates[symbol.index]; });
}

class Interpreter {
 public:
  Interpreter(const graph::Graph& graph, std::vector<Storage> inputs) : graph_(graph), values_(graph.num_values()) {
    reference_.inputs = std::move(inputs);
  }

  absl::StatusOr<Reference> Run() && {
    for (const graph::Node& node : graph_.nodes()) {
      node_ = &node;
      std::visit([this](const auto& op) { Execute(op); }, node.op);
      if (out_of_bounds_) {
        return absl::InvalidArgumentError(absl::StrCat("%", node.result().index, " reaches out of bounds"));
      }
    }
    for (const graph::Output& output : graph_.outputs()) reference_.outputs.push_back(values_[output.value.index]);
    for (const graph::WriteBack& write : graph_.write_backs()) {
      const Tensor& value = values_[write.value.index];
      const Ints strides = ToInts(write.strides);
      ForEachCoordinate(value.sizes(), [&](const Ints& at) {
        reference_.inputs[write.input][write.offset.constant() + Offset(at, strides)] = value.at(at);
      });
    }
    return std::move(reference_);
  }

 private:
  // A place in the first operand.
  struct Address {
    Ints coordinates;
    bool certain = true;  // False if rounding decides an index.
  };

  const Tensor& operand(std::size_t i) const { return values_[node_->operands[i].index]; }
  const TensorType& type() const { return graph_.type(node_->result()); }
  Tensor& result() { return values_[node_->result().index]; }
  void Fill(absl::FunctionRef<Element(const Ints&)> element_at) { result() = Tensor(type(), element_at); }

  // Where the element at `at` is read or written in the first operand. The index tensors are the last operands.
  Address Locate(graph::SizeSpan coordinates, graph::DimSpan indexed_dims, const Ints& at) {
    Address address;
    for (graph::Size expression : coordinates) address.coordinates.push_back(ValueAt(expression, at));
    std::size_t next = node_->operands.size() - indexed_dims.size();
    for (int dim : indexed_dims) {
      const Element& index = operand(next++).at(at);
      address.coordinates[dim] =
          std::clamp<std::int64_t>(static_cast<std::int64_t>(index.value), 0, operand(0).sizes()[dim] - 1);
      address.certain = address.certain && index.bounds.exact();
    }
    out_of_bounds_ = out_of_bounds_ || !operand(0).Contains(address.coordinates);
    return address;
  }

  void Read(graph::SizeSpan coordinates, graph::DimSpan indexed_dims) {
    Fill([&](const Ints& at) {
      const Address address = Locate(coordinates, indexed_dims, at);
      if (out_of_bounds_) return Element();
      const Element& element = operand(0).at(address.coordinates);
      return address.certain ? element : Element{element.value, Bounds::Anything(type().dtype)};
    });
  }

  void Execute(const op::Input& input) {
    const Ints strides = ToInts(input.strides);
    Fill([&](const Ints& at) { return reference_.inputs[input.index][Offset(at, strides)]; });
  }

  void Execute(const op::Constant& constant) {
    Fill([&](const Ints&) { return Element::Exactly(ToNumber(constant.value)); });
  }

  void Execute(const op::Iota& iota) {
    Fill([&](const Ints& at) { return Element::Exactly(ValueAt(iota.expression, at)); });
  }

  void Execute(const op::Pointwise& pointwise) {
    const DType dtype = operand(0).dtype();
    Fill([&](const Ints& at) {
      const Element& a = operand(0).at(at);
      if (pointwise.op == ScalarOp::kCast) return Cast(a, dtype, type().dtype);
      if (pointwise.op == ScalarOp::kSelect) return Select(a, operand(1).at(at), operand(2).at(at));
      return node_->operands.size() == 1 ? Apply(pointwise.op, dtype, a)
                                         : Apply(pointwise.op, dtype, a, operand(1).at(at));
    });
  }

  void Execute(const op::Reindex& reindex) { Read(reindex.coordinates, {}); }
  void Execute(const op::Gather& gather) { Read(gather.coordinates, gather.indexed_dims); }

  void Execute(const op::Pad& pad) {
    Fill([&](Ints at) {
      for (std::size_t d = 0; d < at.size(); ++d) at[d] -= pad.low[d].constant();
      return operand(0).Contains(at) ? operand(0).at(at) : Element::Exactly(ToNumber(pad.value));
    });
  }

  void Execute(const op::Concat& concat) {
    Fill([&](Ints at) {
      std::size_t piece = 0;
      while (!operand(piece).Contains(at)) at[concat.dim] -= operand(piece++).sizes()[concat.dim];
      return operand(piece).at(at);
    });
  }

  void Execute(const op::Scatter& scatter) {
    result() = operand(0);
    bool certain = true;
    ForEachCoordinate(operand(1).sizes(), [&](const Ints& at) {
      const Address address = Locate(scatter.coordinates, scatter.indexed_dims, at);
      if (out_of_bounds_) return;
      certain = certain && address.certain;
      Element& target = result().at(address.coordinates);
      target = scatter.accumulate ? Apply(ScalarOp::kAdd, type().dtype, target, operand(1).at(at)) : operand(1).at(at);
    });
    if (certain) return;
    for (Element& element : result().elements()) element.bounds = Bounds::Anything(type().dtype);
  }

  void Execute(const op::Check& /*check*/) {
    for (const Element& element : operand(0).elements()) {
      if (element.bounds.low == 0) reference_.may_fail = true;
      if (element.bounds.high == 0) reference_.may_pass = false;
    }
  }

  void Execute(const op::Reduce& reduce) { result() = Reduce(reduce, type(), operand(0)); }
  void Execute(const op::Scan& scan) { result() = Scan(scan, type(), operand(0)); }
  void Execute(const op::Matmul& /*matmul*/) { result() = Matmul(type(), operand(0), operand(1)); }
  void Execute(const op::Convolution& convolution) { result() = Convolve(convolution, type(), operand(0), operand(1)); }

  void Execute(const op::Attention& attention) {
    const Tensor* mask = node_->operands.size() == 4 ? &operand(3) : nullptr;
    result() = Attend(attention, type(), operand(0), operand(1), operand(2), mask);
  }

  void Execute(const op::Call& call) {
    std::vector<Tensor> operands;
    for (graph::ValueId value : node_->operands) operands.push_back(values_[value.index]);
    const std::int64_t salt = call.id ^ (call.has_effects ? ++reference_.effects : 0);
    for (graph::ValueId value : node_->results) values_[value.index] = StandInCall(operands, salt, graph_.type(value));
  }

  const graph::Graph& graph_;
  std::vector<Tensor> values_;
  Reference reference_;
  const graph::Node* node_ = nullptr;  // The one being executed.
  bool out_of_bounds_ = false;
};

}  // namespace

absl::Status CheckInterpretable(const graph::Graph& graph) {
  if (absl::Status status = Verify(graph); !status.ok()) return status;
  // The text form declares every symbolic size first, wherever it occurs.
  if (ToString(graph).starts_with("symbol")) return absl::UnimplementedError("the graph has a symbolic size");
  graph::Size elements = 0;
  for (graph::ValueId value{0}; value.index < graph.num_values(); ++value.index) {
    if (!IsComputable(graph.dtype(value))) return absl::UnimplementedError("the graph has a dtype with no arithmetic");
    elements += graph.type(value).elements();
  }
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    elements += graph::StorageExtent(graph.sizes(graph.inputs()[i]), graph.input_strides(i));
  }
  for (const graph::Output& output : graph.outputs()) {
    elements += graph::StorageExtent(graph.sizes(output.value), output.strides);
  }
  if (elements.constant() > kMaxElements) return absl::ResourceExhaustedError("the graph is too large to interpret");
  return absl::OkStatus();
}

absl::StatusOr<Reference> Interpret(const graph::Graph& graph, std::vector<Storage> inputs) {
  if (absl::Status status = CheckInterpretable(graph); !status.ok()) return status;
  bool fits = inputs.size() == graph.inputs().size();
  for (int i = 0; fits && i < std::ssize(inputs); ++i) {
    fits = graph::StorageExtent(graph.sizes(graph.inputs()[i]), graph.input_strides(i)) == std::ssize(inputs[i]);
  }
  if (!fits) return absl::InvalidArgumentError("each input needs a storage that spans its elements");
  return Interpreter(graph, std::move(inputs)).Run();
}

Tensor StandInCall(std::span<const Tensor> operands, std::int64_t salt, const TensorType& result) {
  auto position = static_cast<std::size_t>(salt);
  return {result, [&](const Ints&) {
            ++position;
            const Tensor* source = operands.empty() ? nullptr : &operands[position % operands.size()];
            if (source == nullptr || source->elements().empty()) {
              return Cast(Element::Exactly(position % 7), DType::kI64, result.dtype);
            }
            const Element& element = source->elements()[position / operands.size() % source->elements().size()];
            return Cast(element, source->dtype(), result.dtype);
          }};
}

}  // namespace dynamo::oracle
