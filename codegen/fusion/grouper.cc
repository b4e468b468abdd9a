#include "codegen/fusion/grouper.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "codegen/fusion/cost_model.h"
#include "codegen/fusion/homes.h"
#include "codegen/fusion/use_graph.h"

namespace dynamo::codegen {
namespace {

using graph::Node;
using graph::Size;
using graph::Sizes;
using graph::ValueId;
namespace op = graph::op;

// These bound a kernel's code, and with it compile time and the depth of every recursion over a nest.
constexpr int kMaxGroupSize = 400;
constexpr int kMaxReductionsInGroup = 8;
constexpr int kMaxIndexComplexity = 32;
constexpr size_t kMaxRecomputedUses = 16;
constexpr size_t kMaxSelectedPieces = 4;
// Less work than this stays on one thread.
constexpr int64_t kMinSharedElements = 1 << 15;
constexpr int64_t kRowsPerThread = 4;

constexpr size_t kAttentionMask = 3;

// The loops over a value, and its coordinates in terms of them.
struct Domain {
  Sizes loops;
  Sizes coordinates;
};

Domain DomainOver(graph::SizeSpan sizes, graph::DimSpan order) {
  Domain domain = {.coordinates = Sizes(sizes.size(), 0)};
  for (int dim : order) {
    if (sizes[dim] == 1) continue;
    domain.coordinates[dim] = LoopVariable(static_cast<int>(domain.loops.size()), sizes[dim]);
    domain.loops.push_back(domain.coordinates[dim]);
  }
  return domain;
}

size_t CommonPrefix(graph::SizeSpan a, graph::SizeSpan b) { return std::ranges::mismatch(a, b).in1 - a.begin(); }

bool IsContiguousAlong(const View& view, graph::SizeSpan coordinates, Size variable) {
  return variable.is_constant() || graph::Dot(coordinates, view.strides).CoefficientOf(variable) == 1;
}

bool TakesMoreStores(const Group& group) {
  return !group.head && group.sinks[0].kind == Sink::Kind::kStore && !group.sinks[0].scatter.valid();
}

// Composing reshapes that do not simplify makes indices grow exponentially.
bool IsTooIntricate(const Use& use) {
  return std::ranges::any_of(use.index, [](Size coordinate) {
    return coordinate.complexity() > kMaxIndexComplexity * (coordinate.is_dynamic() ? 4 : 1);
  });
}

class Grouper {
 public:
  Grouper(const graph::Graph& graph, const FusionTarget& target)
      : graph_(graph), target_(target), costs_(graph), homes_(graph, result_), uses_(graph, result_, homes_) {}

  absl::StatusOr<Grouping> Run() && {
    for (const graph::WriteBack& write : std::views::reverse(graph_.write_backs())) AddWriteBack(write);
    for (int i = graph_.num_nodes(); i-- > 0;) Visit(graph::NodeId{i});
    for (const Use& use : result_.uses) {
      if (const graph::DType dtype = graph_.dtype(use.value); !graph::IsComputable(dtype)) {
        return absl::UnimplementedError(absl::StrCat("a tensor of type ", graph::Name(dtype), " would need copying"));
      }
    }
    return std::move(result_);
  }

 private:
  void Visit(graph::NodeId id) {
    const Node& node = graph_.node(id);
    for (ValueId result : node.results) {
      for (const View& view : homes_.Copies(result)) AddCopy(result, view);
    }
    if (node.Is<op::Input>()) return;
    if (node.Is<op::Call>()) return VisitCall(id);
    if (node.Is<op::Check>()) return VisitCheck(node.operands[0]);

    const ValueId value = node.result();
    if (node.Is<op::Constant>() || node.Is<op::Iota>() || node.Is<op::Reindex>()) return VisitFree(value);
    if (!homes_.Find(value) && uses_.UsesOf(value).empty()) return;  // A piece of a concat that no slice reaches.
    if (IsTemplate(node)) return VisitTemplate(node);
    if (node.Is<op::Scatter>()) return VisitScatter(node);
    if (node.Is<op::Scan>()) return VisitScan(node);
    VisitFusible(node);
  }

  // Groups.

  int AddGroup(graph::SizeSpan domain) {
    result_.groups.emplace_back().domain.assign(domain.begin(), domain.end());
    return LastGroup();
  }
  int LastGroup() const { return static_cast<int>(result_.groups.size()) - 1; }

  // A new group that feeds each element of `value` to a sink at the same coordinates of `view`.
  UseId AddGroupOver(ValueId value, const Domain& domain, Sink::Kind kind, const View& view) {
    const int group = AddGroup(domain.loops);
    const UseId use = uses_.Demand(group, value, domain.coordinates, {}, domain.loops);
    result_.groups[group].sinks.push_back({kind, use, domain.loops, view, domain.coordinates});
    return use;
  }

  // A new group that stores `value` in `view`. It loads the value, unless its use comes to be computed.
  UseId AddCopy(ValueId value, const View& view) {
    Sizes sizes = graph_.sizes(value);
    for (size_t d = 0; d < sizes.size(); ++d) {
      if (view.strides[d] == 0) sizes[d] = 1;
    }
    return AddGroupOver(value, DomainOver(sizes, OrderOfStrides(view.strides)), Sink::Kind::kStore, view);
  }

  void AddWriteBack(const graph::WriteBack& write) {
    if (ElementCount(graph_, write.value) == 0) return;
    const View target = {homes_.InputView(write.input).buffer, write.offset, write.strides};
    const View staging = homes_.NewTemporary(write.value, target.strides);
    // The copy reads the staged value whatever becomes of the others, so its use stays out of the use graph.
    const Domain domain = DomainOver(graph_.sizes(write.value), OrderOfStrides(target.strides));
    const int group = AddGroup(domain.loops);
    const auto use = static_cast<UseId>(result_.uses.size());
    result_.uses.emplace_back(group, write.value, domain.coordinates).source = staging;
    result_.groups[group].sinks.push_back({Sink::Kind::kStore, use, domain.loops, target, domain.coordinates});
    homes_.StoreIn(write.value, staging, group);
  }

  void ComputeAll(const UseIds& ids) {
    for (UseId id : ids) {
      const ValueId value = result_.uses[id].value;
      Group& group = result_.groups[result_.uses[id].group];
      group.size += costs_.OwnCost(value);
      group.reductions += graph_.producer(value).Is<op::Reduce>() ? 1 : 0;
      uses_.Compute(id);
    }
  }

  // Constants, iotas and reindexes cost nothing to compute, so uses do that even if the value is also stored.
  void VisitFree(ValueId value) {
    UseIds ids = uses_.UsesOf(value);
    if (graph_.producer(value).Is<op::Reindex>()) {
      const auto loads = std::ranges::remove_if(ids, [&](UseId id) { return IsTooIntricate(result_.uses[id]); });
      if (!loads.empty()) homes_.Ensure(value);
      ids.erase(loads.begin(), loads.end());
    }
    if (homes_.Find(value)) ids.push_back(AddCopy(value, *homes_.Find(value)));
    ComputeAll(ids);
  }

  // Pointwise ops, reductions, pads, concats and gathers.

  void VisitFusible(const Node& node) {
    const ValueId value = node.result();
    const UseIds& ids = uses_.UsesOf(value);
    const bool one_group =
        std::ranges::all_of(ids, [&](UseId id) { return result_.uses[id].group == result_.uses[ids[0]].group; });
    const bool may_recompute = !homes_.Find(value) && MayRecompute(node, ids);
    if (may_recompute && (one_group || (costs_.IsTrivial(value) && !node.Is<op::Reduce>()))) return ComputeAll(ids);
    if (const std::optional<UseId> host = FindHost(value)) {
      const Use& use = result_.uses[*host];
      result_.groups[use.group].sinks.push_back(
          {Sink::Kind::kStore, *host, use.scope, homes_.Ensure(value), use.index});
      return ComputeAll({*host});
    }
    if (may_recompute) return ComputeAll(ids);
    if (node.Is<op::Concat>()) return StorePieces(node);
    const View home = homes_.Ensure(value);
    const std::optional<UseId> beside = JoinSibling(node, home);
    ComputeAll({beside ? *beside : AddCopy(value, home)});
  }

  // Has a pointwise value stored by a group that reads one of its operands in the same loops, and runs soon enough.
  std::optional<UseId> JoinSibling(const Node& node, const View& home) {
    if (!node.Is<op::Pointwise>()) return std::nullopt;
    const ValueId value = node.result();
    int first_reader = homes_.FirstReader(value);
    for (UseId id : uses_.UsesOf(value)) first_reader = std::max(first_reader, result_.uses[id].group);
    const Domain domain = DomainOver(graph_.sizes(value), OrderOfStrides(home.strides));
    for (ValueId operand : node.operands) {
      if (uses_.UsesOf(operand).empty() || graph_.producer(operand).Is<op::Constant>()) continue;
      const Use& use = result_.uses[uses_.UsesOf(operand).back()];
      const int number = use.group;
      Group& group = result_.groups[number];
      if (number <= first_reader || !TakesMoreStores(group) || group.domain != domain.loops ||
          use.index != domain.coordinates || group.size >= kMaxGroupSize / 2) {
        continue;
      }
      const UseId joined = uses_.Demand(number, value, domain.coordinates, {}, domain.loops);
      group.sinks.push_back({Sink::Kind::kStore, joined, domain.loops, home, domain.coordinates});
      return joined;
    }
    return std::nullopt;
  }

  bool MayRecompute(const Node& node, const UseIds& ids) const {
    if (ids.size() > (node.Is<op::Reduce>() ? 1 : kMaxRecomputedUses)) return false;
    double evaluations = 0;
    for (UseId id : ids) {
      if (!FitsInGroup(result_.uses[id])) return false;
      evaluations += static_cast<double>(TypicalIterations(result_.uses[id].scope));
    }
    return costs_.PrefersRecomputing(node.result(), evaluations);
  }

  bool FitsInGroup(const Use& use) const {
    const Node& node = graph_.producer(use.value);
    const Group& group = result_.groups[use.group];
    if (group.size >= kMaxGroupSize) return false;
    if (node.Is<op::Concat>()) return node.operands.size() <= kMaxSelectedPieces;
    if (!node.Is<op::Reduce>()) return true;
    if (group.head || !use.guard.empty() || group.reductions >= kMaxReductionsInGroup) return false;
    const auto is_scan = [](const GroupSink& sink) {
      return sink.kind == Sink::Kind::kRunningSum || sink.kind == Sink::Kind::kRunningProduct;
    };
    if (!target_.reduces_in_ordered_loops && (!group.ordered.empty() || std::ranges::any_of(group.sinks, is_scan)))
      return false;
    return TypicalIterations(use.scope) <= TypicalElements(graph_, use.value) && KeepsThreadsBusy(use, group);
  }

  // Threads can share only those loops of a group that are outside all its reductions, of which `use` would be one.
  bool KeepsThreadsBusy(const Use& use, const Group& group) const {
    const size_t depth = CommonPrefix(use.scope, group.domain);
    const Size rows = IterationCount(graph::SizeSpan(use.scope).first(depth));
    // A nested one gives up loops that threads could share, and a few rows may all fall in one vector.
    const bool is_nested = depth < use.scope.size();
    if (HintOf(rows) >= (is_nested ? target_.rows_around_nested_reduction : target_.threads * kRowsPerThread))
      return true;
    if (!is_nested && Mod(rows, target_.threads) == 0) return true;
    const bool loses_nothing = rows == ElementCount(graph_, use.value) && depth == group.domain.size();
    const bool is_small = TypicalElements(graph_, graph_.producer(use.value).operands[0]) < kMinSharedElements;
    return loses_nothing || (is_small && (depth == 0 || TypicalIterations(group.domain) < kMinSharedElements));
  }

  // The use by which the first group to need `value` can also store it for the others.
  std::optional<UseId> FindHost(ValueId value) {
    const UseIds& ids = uses_.UsesOf(value);
    if (ids.empty() || (costs_.FollowsTemplate(value) && graph_.producer(value).Is<op::Pointwise>())) {
      return std::nullopt;
    }
    const auto group_of = [&](UseId id) { return result_.uses[id].group; };
    const UseId first = *std::ranges::max_element(ids, {}, group_of);
    const Use& use = result_.uses[first];
    const Group& group = result_.groups[use.group];
    if (use.group <= homes_.FirstReader(value) || std::ranges::count(ids, use.group, group_of) > 1) return std::nullopt;
    if (!TakesMoreStores(group)) return std::nullopt;
    if (CommonPrefix(use.scope, group.domain) != use.scope.size() || use.scope.empty() != group.domain.empty()) {
      return std::nullopt;
    }
    if (!FitsInGroup(use) || !InvertUse(graph_, use)) return std::nullopt;
    const bool contiguous = use.scope.empty() || IsContiguousAlong(homes_.Ensure(value), use.index, use.scope.back());
    return contiguous ? std::optional(first) : std::nullopt;
  }

  // Has each piece of a concat stored straight into its slice.
  void StorePieces(const Node& node) {
    const int dim = node.As<op::Concat>()->dim;
    View slice = homes_.Ensure(node.result());
    for (ValueId piece : node.operands) {
      // A value that is already in memory is copied now, not at its own turn, so that the concat's life starts late.
      if (IsAlreadyStored(piece)) {
        AddCopy(piece, slice);
      } else {
        homes_.StoreIn(piece, slice, LastGroup());
      }
      slice.offset += graph_.sizes(piece)[dim] * slice.strides[dim];
    }
  }

  bool IsAlreadyStored(ValueId value) const {
    const Node& node = graph_.producer(value);
    return (node.Is<op::Reindex>() ? graph_.producer(node.operands[0]) : node).Is<op::Input>();
  }

  // The rest.

  void VisitTemplate(const Node& node) {
    const ValueId value = node.result();
    // A template would scatter its vectors into a home that lies across them. Transposing afterwards is faster.
    const int axis = VectorAxis(node);
    if (const std::optional<View> home = homes_.Find(value);
        home && home->strides[axis] != 1 && graph_.sizes(value)[axis] != 1) {
      AddCopy(value, *home);
      homes_.Rehouse(value);
    }
    const UseIds& ids = uses_.UsesOf(value);
    const bool fuses = !homes_.Find(value) && ids.size() == 1 && CanBeEpilogue(node, result_.uses[ids[0]]);
    const UseId head = fuses ? ids[0] : AddCopy(value, homes_.Ensure(value));
    const int group = result_.uses[head].group;
    result_.uses[head].computed = true;
    result_.groups[group].head = head;
    for (size_t k = 0; k < node.operands.size(); ++k) {
      const View operand = PlaceOperand(node, k, group);
      result_.groups[group].operands.push_back(operand);
    }
  }

  View PlaceOperand(const Node& node, size_t k, int group) {
    const ValueId operand = OperandInMemory(graph_, node, k);
    const Sizes sizes = graph_.sizes(operand);
    const int rank = static_cast<int>(sizes.size());
    if (node.Is<op::Attention>() && k == kAttentionMask) return homes_.AnyStrides(operand, group, RowMajor(rank));
    if (!node.Is<op::Convolution>() || k != 0) return homes_.AnyStrides(operand, group);

    View view = homes_.AnyStrides(operand, group, ChannelsLast(rank));
    if (view.strides[1] != 1 && sizes[1] != 1 && LoadsVectorsOfChannels(node)) {
      view = homes_.NewTemporary(operand, DenseStrides(sizes, ChannelsLast(rank)));
      AddCopy(operand, view);
    }
    return view;
  }

  // Whether a copy that brings the channels together pays for itself: in a depthwise convolution, and in one that is
  // large enough to gain much from Winograd's algorithm.
  bool LoadsVectorsOfChannels(const Node& node) const {
    constexpr int64_t kManyChannels = 32;
    const auto& convolution = *node.As<op::Convolution>();
    if (convolution.groups > 1) return convolution.groups == graph_.sizes(node.operands[0])[1];
    const Ints weight = Hints(graph_.sizes(node.operands[1]));
    return graph_.dtype(node.result()) == graph::DType::kF32 && Hints(convolution.stride) == Ints{1, 1} &&
           Hints(convolution.dilation) == Ints{1, 1} && weight[2] == 3 && weight[3] == 3 &&
           std::min(weight[0], weight[1]) >= kManyChannels;
  }

  // The dimension of its result that a template's vectors run along.
  int VectorAxis(const Node& node) const {
    return node.Is<op::Convolution>() ? 1 : graph_.type(node.result()).rank() - 1;
  }

  bool CanBeEpilogue(const Node& node, const Use& use) const {
    const Group& group = result_.groups[use.group];
    if (group.head || group.reductions > 0 || use.scope != group.domain) return false;
    const std::optional<Sizes> inverse = InvertUse(graph_, use);
    if (!inverse) return false;
    const Size vector_axis = graph::Coordinates(graph_.sizes(use.value))[VectorAxis(node)];
    return std::ranges::all_of(group.sinks, [&](const GroupSink& sink) {
      if (sink.kind != Sink::Kind::kStore || sink.scatter.valid() || sink.loops != group.domain) return false;
      const Size offset = graph::Dot(sink.coordinates, sink.view.strides).Substitute([&](const graph::Atom& variable) {
        return variable.self.is_fixed() ? variable.self : (*inverse)[variable.index];
      });
      return vector_axis.is_constant() || offset.CoefficientOf(vector_axis) == 1;
    });
  }

  void VisitScan(const Node& node) {
    const auto& scan = *node.As<op::Scan>();
    const View home = homes_.Ensure(node.result());
    const DimOrder order = WithInnermost(OrderOfStrides(home.strides), scan.dim);
    const Domain domain = DomainOver(graph_.sizes(node.result()), order);
    const bool sums = scan.kind == graph::ReduceKind::kSum;
    AddGroupOver(node.operands[0], domain, sums ? Sink::Kind::kRunningSum : Sink::Kind::kRunningProduct, home);
    if (const Size along = domain.coordinates[scan.dim]; !along.is_constant()) result_.groups.back().ordered = {along};
  }

  void VisitScatter(const Node& node) {
    const auto& scatter = *node.As<op::Scatter>();
    const ValueId updates = node.operands[1];
    const View home = homes_.Ensure(node.result());
    const Domain domain = DomainOver(graph_.sizes(updates), RowMajor(graph_.type(updates).rank()));
    // Updates often derive from the base. With a few of them stored first, the base is dead once it has been copied,
    // and the copy can be elided.
    const bool stages = 4 * TypicalElements(graph_, updates) <= TypicalElements(graph_, node.result());
    const int number = AddGroup(domain.loops);
    const auto demand = [&](ValueId value) {
      return uses_.Demand(number, value, domain.coordinates, {}, domain.loops);
    };
    if (stages && graph_.producer(updates).Is<op::Pointwise>()) homes_.AnyStrides(updates, number);

    GroupSink sink = {.kind = scatter.accumulate ? Sink::Kind::kAdd : Sink::Kind::kStore,
                      .use = demand(updates),
                      .loops = domain.loops,
                      .view = home,
                      .coordinates = graph::SubstituteCoordinates(scatter.coordinates, domain.coordinates),
                      .scatter = node.result()};
    for (size_t k = 2; k < node.operands.size(); ++k) sink.indices.push_back(demand(node.operands[k]));
    result_.groups[number].ordered = CollidingLoops(sink, home);
    result_.groups[number].sinks.push_back(std::move(sink));
    AddCopy(node.operands[0], home);
  }

  // The loops of a scatter whose iterations may write the same element.
  static Sizes CollidingLoops(const GroupSink& sink, const View& home) {
    const std::optional<Sizes> strides = LinearStrides(graph::Dot(sink.coordinates, home.strides), sink.loops);
    if (sink.indices.empty() && strides && !MayOverlapItself(Extents(sink.loops), *strides)) return {};
    Sizes colliding;
    for (Size variable : sink.loops) {
      const auto is_own = [&](Size at) {
        const Size moving = at - FixedPart(at);
        return moving.terms().size() == 1 && moving.terms()[0].atom->self == variable;
      };
      if (std::ranges::none_of(sink.coordinates, is_own)) colliding.push_back(variable);
    }
    return colliding;
  }

  void VisitCheck(ValueId condition) {
    const Domain domain = DomainOver(graph_.sizes(condition), homes_.PreferredOrder(condition));
    AddGroupOver(condition, domain, Sink::Kind::kCheck, {});
  }

  void VisitCall(graph::NodeId id) {
    const Node& node = graph_.node(id);
    const int group = AddGroup({});
    result_.groups[group].call = id;
    for (size_t k = 0; k < node.operands.size(); ++k) {
      const Sizes& strides = node.As<op::Call>()->operand_strides[k];
      std::optional<View> view = homes_.ExactStrides(node.operands[k], strides, group);
      if (!view) {
        view = homes_.NewTemporary(node.operands[k], strides);
        AddCopy(node.operands[k], *view);
      }
      result_.groups[group].operands.push_back(*view);
    }
  }

  const graph::Graph& graph_;
  const FusionTarget target_;
  const CostModel costs_;
  Grouping result_;
  Homes homes_;
  UseGraph uses_;
};

}  // namespace

absl::StatusOr<Grouping> GroupValues(const graph::Graph& graph, const FusionTarget& target) {
  return Grouper(graph, target).Run();
}

}  // namespace dynamo::codegen
