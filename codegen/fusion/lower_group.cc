#include "codegen/fusion/lower_group.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "codegen/passes/legalize.h"

namespace dynamo::codegen {
namespace {

using graph::DType;
using graph::Scalar;
using graph::ScalarOp;
using graph::Size;
using graph::ValueId;
namespace op = graph::op;

Step LowerCall(const graph::Graph& graph, const Grouping& grouping, const Group& group) {
  const graph::Node& node = graph.node(*group.call);
  const auto& declared = *node.As<op::Call>();
  HostCall call = {.id = declared.id};
  std::vector<Location> arguments;
  const auto add = [&](ValueId value, const View& view, const graph::Sizes& strides) -> HostCall::Tensor {
    arguments.push_back({view.buffer, view.offset * graph::ByteSize(graph.dtype(value))});
    return {graph.dtype(value), graph.sizes(value), strides};
  };
  for (size_t k = 0; k < node.operands.size(); ++k) {
    call.operands.push_back(add(node.operands[k], group.operands[k], declared.operand_strides[k]));
  }
  for (size_t k = 0; k < node.results.size(); ++k) {
    call.results.push_back(add(node.results[k], *grouping.homes[node.results[k].index], declared.result_strides[k]));
  }
  return {std::move(call), std::move(arguments)};
}

class NestBuilder {
 public:
  NestBuilder(const graph::Graph& graph, const Grouping& grouping, const Group& group)
      : graph_(graph), grouping_(grouping), group_(group) {}

  Step Build() && {
    nest_.domain = group_.domain;
    nest_.ordered = group_.ordered;
    if (group_.head) AddTemplate(grouping_.uses[*group_.head]);
    for (const GroupSink& sink : group_.sinks) AddSink(sink);
    if (group_.head) ExpressInTemplateCoordinates(grouping_.uses[*group_.head]);
    return {std::move(nest_), std::move(arguments_)};
  }

 private:
  ExprId Add(Expr expr) {
    const auto [entry, is_new] = ids_.try_emplace(expr, static_cast<ExprId>(nest_.exprs.size()));
    if (is_new) nest_.exprs.push_back(std::move(expr));
    return entry->second;
  }
  ExprId Constant(Scalar value) { return Add({.dtype = value.dtype(), .constant = value}); }
  ExprId Apply(ScalarOp op, DType dtype, absl::InlinedVector<ExprId, 3> operands) {
    return Add({.kind = Expr::Kind::kApply, .dtype = dtype, .op = op, .operands = std::move(operands)});
  }

  // Whether all of a guard, which is not empty, holds.
  ExprId Condition(graph::SizeSpan guard) {
    const ExprId last = Add({.kind = Expr::Kind::kNonNegative, .dtype = DType::kBool, .index = guard.back()});
    guard.remove_suffix(1);
    return guard.empty() ? last : Apply(ScalarOp::kAnd, DType::kBool, {Condition(guard), last});
  }

  // A buffer's argument points at the fixed part of the first access to it.
  Access At(const View& view, DType dtype, graph::SizeSpan coordinates) {
    const Size index = graph::Dot(coordinates, view.strides) + view.offset;
    const int64_t width = graph::ByteSize(dtype);
    const auto argument = std::ranges::find(arguments_, view.buffer, &Location::buffer) - arguments_.begin();
    if (argument == std::ssize(arguments_)) {
      arguments_.push_back({view.buffer, FixedPart(index) * width});
      nest_.arguments.push_back({dtype});
    }
    return {static_cast<int>(argument), index - FloorDiv(arguments_[argument].offset, width)};
  }

  // The offset that `indices`, clamped into bounds, give along `dims` of a view.
  ExprId IndexedOffset(const View& view, graph::SizeSpan sizes, graph::DimSpan dims, const UseIds& indices) {
    ExprId sum = kNoExpr;
    for (size_t k = 0; k < dims.size(); ++k) {
      const auto with = [&](ScalarOp op, ExprId value, Size fixed) {
        return Apply(
            op, DType::kI64,
            {value, fixed.is_constant() ? Constant(Scalar::FromInt(fixed.constant()))
                                        : Add({.kind = Expr::Kind::kIndex, .dtype = DType::kI64, .index = fixed})});
      };
      const ExprId clamped = with(ScalarOp::kMin, with(ScalarOp::kMax, Lower(indices[k]), 0), sizes[dims[k]] - 1);
      const ExprId term = with(ScalarOp::kMul, clamped, view.strides[dims[k]]);
      sum = sum == kNoExpr ? term : Apply(ScalarOp::kAdd, DType::kI64, {sum, term});
    }
    return sum;
  }

  ExprId Load(const Use& use, const Access& access) {
    Expr load = {.kind = Expr::Kind::kLoad, .dtype = graph_.dtype(use.value), .access = access};
    if (!use.guard.empty()) load.operands = {Condition(use.guard)};
    return Add(std::move(load));
  }

  ExprId Lower(UseId id) {
    if (const auto known = lowered_.find(id); known != lowered_.end()) return known->second;
    const Use& use = grouping_.uses[id];
    const ExprId expr = use.computed ? Compute(use)
                                     : Load(use, At(use.source ? *use.source : *grouping_.homes[use.value.index],
                                                    graph_.dtype(use.value), use.index));
    return lowered_[id] = expr;
  }

  ExprId Compute(const Use& use) {
    const graph::Node& node = graph_.producer(use.value);
    const DType dtype = graph_.dtype(use.value);
    if (node.Is<op::Reindex>()) return Lower(use.operands[0]);
    if (const auto* constant = node.As<op::Constant>()) return Constant(constant->value);
    if (const auto* iota = node.As<op::Iota>()) {
      const Size index = graph::SubstituteCoordinates(iota->expression, use.index);
      return Add({.kind = Expr::Kind::kIndex, .dtype = dtype, .index = index});
    }
    if (const auto* pointwise = node.As<op::Pointwise>()) {
      absl::InlinedVector<ExprId, 3> operands;
      for (UseId operand : use.operands) operands.push_back(Lower(operand));
      return Apply(pointwise->op, dtype, std::move(operands));
    }
    if (const auto* reduce = node.As<op::Reduce>()) {
      return Add({.kind = Expr::Kind::kReduce,
                  .dtype = dtype,
                  .op = Combiner(reduce->kind),
                  .operands = {Lower(use.operands[0])},
                  .loops = use.reduced});
    }
    if (const auto* gather = node.As<op::Gather>()) {
      Access access = At(*use.source, dtype, graph::SubstituteCoordinates(gather->coordinates, use.index));
      access.offset = IndexedOffset(*use.source, graph_.sizes(node.operands[0]), gather->indexed_dims, use.operands);
      return Load(use, access);
    }
    if (const auto* pad = node.As<op::Pad>()) return SelectBranch(use, use.branches.size(), Constant(pad->value));
    if (node.Is<op::Concat>()) {
      if (use.branches.empty()) return Constant(Scalar::FromInt(0, dtype));  // Its guard never holds.
      return SelectBranch(use, use.branches.size() - 1, Lower(use.operands.back()));
    }
    return Add({.kind = Expr::Kind::kTemplateResult, .dtype = dtype});
  }

  // Whichever of the first `count` branches applies, or else `otherwise`.
  ExprId SelectBranch(const Use& use, size_t count, ExprId otherwise) {
    for (size_t k = count; k-- > 0;) {
      const ExprId value = Lower(use.operands[k]);
      otherwise = use.branches[k].empty() ? value
                                          : Apply(ScalarOp::kSelect, graph_.dtype(use.value),
                                                  {Condition(use.branches[k]), value, otherwise});
    }
    return otherwise;
  }

  void AddSink(const GroupSink& from) {
    Sink sink = {.kind = from.kind, .value = Lower(from.use), .loops = from.loops};
    if (from.kind != Sink::Kind::kCheck) {
      sink.access = At(from.view, nest_.exprs[sink.value].dtype, from.coordinates);
      nest_.arguments[sink.access.argument].may_change = true;
    }
    if (from.scatter.valid()) {
      const graph::Dims& dims = graph_.producer(from.scatter).As<op::Scatter>()->indexed_dims;
      sink.access.offset = IndexedOffset(from.view, graph_.sizes(from.scatter), dims, from.indices);
    }
    nest_.sinks.push_back(std::move(sink));
  }

  void AddTemplate(const Use& use) {
    const graph::Node& node = graph_.producer(use.value);
    Template& head = nest_.head.emplace();
    if (const auto* convolution = node.As<op::Convolution>()) head.op = *convolution;
    if (const auto* attention = node.As<op::Attention>()) head.op = *attention;
    for (size_t k = 0; k < node.operands.size(); ++k) {
      const graph::TensorType& type = graph_.type(OperandInMemory(graph_, node, k));
      const View& view = group_.operands[k];
      head.operands.push_back({At(view, type.dtype, graph::Sizes(type.rank(), 0)), type.sizes, view.strides});
    }
  }

  void ExpressInTemplateCoordinates(const Use& head) {
    const graph::Sizes inverse = *InvertUse(graph_, head);
    nest_.ForEachIndex([&](Size& index) {
      index = index.Substitute([&](const graph::Atom& variable) {
        return variable.self.is_fixed() ? variable.self : inverse[variable.index];
      });
    });
    nest_.ForEachLoopList([&](graph::Sizes& loops) { loops = graph::Coordinates(graph_.sizes(head.value)); });
  }

  const graph::Graph& graph_;
  const Grouping& grouping_;
  const Group& group_;
  LoopNest nest_;
  std::vector<Location> arguments_;
  absl::flat_hash_map<Expr, ExprId> ids_;
  absl::flat_hash_map<UseId, ExprId> lowered_;
};

}  // namespace

Step LowerGroup(const graph::Graph& graph, const Grouping& grouping, const Group& group) {
  return group.call ? LowerCall(graph, grouping, group) : NestBuilder(graph, grouping, group).Build();
}

}  // namespace dynamo::codegen
