#include "codegen/cuda/passes/use_libraries.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "codegen/cuda/passes/expand_products.h"
#include "codegen/cuda/passes/precision.h"
#include "codegen/passes/layout.h"
#include "codegen/passes/rewrite.h"
#include "graph/builder.h"

namespace dynamo::codegen::cuda {
namespace {

using graph::Builder;
using graph::DType;
using graph::Node;
using graph::Size;
using graph::Sizes;
using graph::SizeSpan;
using graph::ValueId;
using graph::ValueIds;
using graph::ValueSpan;
namespace op = graph::op;

// cuDNN's attention takes this many features at most, in multiples of 16 bytes.
constexpr int64_t kMaxFeatures = 128;
constexpr int64_t kFeatureStep = 8;

// All of `values` in `dtype`, or nothing.
std::optional<ValueIds> AllNarrowed(Builder& b, ValueSpan values, DType dtype) {
  ValueIds narrowed;
  for (ValueId value : values) {
    const std::optional<ValueId> each = Narrowed(b, value, dtype);
    if (!each) return std::nullopt;
    narrowed.push_back(*each);
  }
  return narrowed;
}

bool SuitsCudnn(Builder& b, const Node& attention, ValueSpan operands, DType as_used) {
  const Size features = b.sizes(operands[0])[3];
  return IsStorageOnly(as_used) && operands.size() == 3 && !attention.As<op::Attention>()->causal &&
         features == b.sizes(operands[2])[3] && Mod(features, kFeatureStep) == 0 &&
         ProvablyLessEqual(features, kMaxFeatures) && b.sizes(operands[1])[2] != 1 && AllNarrowed(b, operands, as_used);
}

class LibraryPass {
 public:
  LibraryPass(const graph::Graph& graph, std::vector<LibraryCall>& calls)
      : graph_(graph), as_used_(TypesAsUsed(graph)), users_(CountUses(graph)), calls_(calls) {}

  absl::StatusOr<graph::Graph> Run() && {
    return Rewrite(graph_, b_, [&](const Node& node, ValueSpan operands) -> std::optional<ValueIds> {
      const std::optional<ValueId> result = Replace(node, operands);
      return result ? std::optional(ValueIds{b_.Cast(*result, graph_.dtype(node.result()))}) : std::nullopt;
    });
  }

 private:
  std::optional<ValueId> Replace(const Node& node, ValueSpan operands) {
    if (node.Is<op::Matmul>()) {
      factors_[node.result()] = {operands[0], operands[1]};
      return Multiply(operands, node.result());
    }
    if (const auto* convolution = node.As<op::Convolution>()) return Convolve(*convolution, operands, node.result());
    if (const auto* attention = node.As<op::Attention>()) return Attend(*attention, operands, node.result());
    const auto* pointwise = node.As<op::Pointwise>();
    if (pointwise == nullptr) return std::nullopt;
    if (pointwise->op == graph::ScalarOp::kAdd) return MultiplyWithBias(node, operands);
    const DType dtype = graph_.dtype(node.result());
    return pointwise->op == graph::ScalarOp::kCast && IsStorageOnly(dtype) ? Narrowed(b_, operands[0], dtype)
                                                                           : std::nullopt;
  }

  // Layouts.

  // The strides with which `value` can probably be read without a copy. Fusion makes one if they are wrong.
  std::optional<Sizes> StridesInPlace(ValueId value) {
    const Node& node = b_.graph().producer(value);
    if (const auto* input = node.As<op::Input>()) return input->strides;
    if (const auto* call = node.As<op::Call>()) return call->result_strides[value.index - node.result().index];
    const auto* reindex = node.As<op::Reindex>();
    if (reindex == nullptr) return DenseStrides(b_.sizes(value), layouts_.Order(value));
    const std::optional<Sizes> source = StridesInPlace(node.operands[0]);
    return source ? LinearStrides(graph::Dot(reindex->coordinates, *source), graph::Coordinates(b_.sizes(value)))
                  : std::nullopt;
  }

  std::optional<Sizes> MatrixStridesInPlace(ValueId value) {
    const Sizes sizes = b_.sizes(value);
    std::optional<Sizes> strides = StridesInPlace(value);
    for (int inner = 2; strides && inner > 0; --inner) {
      const int outer = 3 - inner;
      if ((sizes[inner] == 1 || (*strides)[inner] == 1) &&
          (sizes[outer] == 1 || Holds(LessEqual(sizes[inner], (*strides)[outer]))) &&
          Holds(LessEqual(0, (*strides)[0]))) {
        return strides;
      }
    }
    return std::nullopt;
  }

  Sizes HeadStrides(ValueId value) {
    const std::optional<Sizes> strides = StridesInPlace(value);
    const auto is_aligned = [](Size stride) { return Mod(stride, kFeatureStep) == 0; };
    const bool fits =
        strides && strides->back() == 1 && std::all_of(strides->begin(), strides->end() - 1, is_aligned) &&
        std::ranges::all_of(*strides, graph::ProvablyNonNegative) && !MayOverlapItself(b_.sizes(value), *strides);
    return fits ? *strides : graph::ContiguousStrides(b_.sizes(value));
  }

  ValueId Call(LibraryCall call, ValueSpan operands, std::vector<Sizes> strides, const graph::TensorType& type,
               graph::DimSpan order) {
    calls_.push_back(std::move(call));
    return b_
        .Call({.id = kFirstLibraryCall + std::ssize(calls_) - 1,
               .operand_strides = std::move(strides),
               .result_strides = {DenseStrides(type.sizes, order)}},
              operands, {type})
        .front();
  }

  // `operands` in the type in which `result` is used, if all can be; otherwise as they are.
  ValueIds AsUsed(ValueSpan operands, ValueId result) {
    const DType dtype = as_used_[result.index];
    const std::optional<ValueIds> narrowed = IsStorageOnly(dtype) ? AllNarrowed(b_, operands, dtype) : std::nullopt;
    return narrowed.value_or(ValueIds(operands.begin(), operands.end()));
  }

  // The three kinds of call. `result` is the value of the old graph that each replaces.

  ValueId Multiply(ValueSpan given, ValueId result) {
    ValueIds operands = AsUsed(given, result);
    const DType dtype = b_.dtype(operands[0]);
    for (const DType narrow : {DType::kF16, DType::kBF16}) {
      if (operands.size() == 2) operands = AllNarrowed(b_, operands, narrow).value_or(operands);
    }
    const Sizes& sizes = graph_.sizes(result);
    const Size batch = graph::Product(SizeSpan(sizes).first(sizes.size() - 2));
    std::vector<Sizes> strides(operands.size(), {1});
    Product product;
    for (int k : {0, 1}) {
      const Sizes own = b_.sizes(operands[k]);
      operands[k] = b_.Reshape(operands[k], {batch, own[own.size() - 2], own.back()});
      // Two products that take a matrix each way round can then share one copy of it.
      product.is_transposed[k] = !MatrixStridesInPlace(operands[k]) && layouts_.Order(operands[k]).back() == 1;
      if (product.is_transposed[k]) operands[k] = b_.Transpose(operands[k], 1, 2);
      strides[k] = MatrixStridesInPlace(operands[k]).value_or(graph::ContiguousStrides(b_.sizes(operands[k])));
    }
    const graph::TensorType type = {dtype, {batch, sizes[sizes.size() - 2], sizes.back()}};
    return b_.Reshape(Call(product, operands, std::move(strides), type, RowMajor(3)), sizes);
  }

  // The library's activations stay out of the epilogue: they are not promised to keep a NaN, or to round as eager does.
  std::optional<ValueId> MultiplyWithBias(const Node& sum, ValueSpan operands) {
    const auto factors = factors_.find(sum.operands[0]);
    const Sizes sizes = b_.sizes(operands[1]);
    if (factors == factors_.end() || users_[sum.operands[0].index] > 1 || sizes.size() != 2 || sizes[1] == 1 ||
        b_.sizes(factors->second[1])[0] == 1) {
      return std::nullopt;
    }
    const auto* view = b_.graph().producer(operands[1]).As<op::Reindex>();
    const auto varies_by_row = [&](Size coordinate) {
      return sizes[0] != 1 && coordinate.DependsOn(graph::Coordinate(0, sizes[0]));
    };
    if (view == nullptr || std::ranges::any_of(view->coordinates, varies_by_row)) return std::nullopt;
    const ValueIds all = {factors->second[0], factors->second[1], b_.At(operands[1], 0, 0)};
    // The bias must have the result's type, and narrow factors are worth more than it.
    const bool is_narrow =
        AllNarrowed(b_, factors->second, DType::kF16) || AllNarrowed(b_, factors->second, DType::kBF16);
    if (is_narrow && AsUsed(all, sum.result()) == all) return std::nullopt;
    return Multiply(all, sum.result());
  }

  ValueId Convolve(op::Convolution attributes, ValueSpan given, ValueId result) {
    ValueIds operands = AsUsed(given, result);
    Sizes sizes = graph_.sizes(result);
    if (sizes.size() == 3) {
      for (ValueId& operand : operands) operand = b_.Unsqueeze(operand, 2);
      sizes.insert(sizes.begin() + 2, 1);
      attributes = {
          {1, attributes.stride[0]}, {0, attributes.padding[0]}, {1, attributes.dilation[0]}, attributes.groups};
    }
    const bool swaps = IsFilterGradient(attributes, b_.sizes(operands[0]), b_.sizes(operands[1]), sizes);
    if (swaps) {
      for (ValueId& operand : operands) operand = b_.Transpose(operand, 0, 1);
      std::swap(sizes[0], sizes[1]);
      std::swap(attributes.stride, attributes.dilation);
    }
    // Tensor cores read channels together. cuDNN has no such kernels for f64.
    const DType dtype = b_.dtype(operands[0]);
    const int rank = static_cast<int>(sizes.size());
    const DimOrder order = dtype == DType::kF64 ? RowMajor(rank) : ChannelsLast(rank);
    const ValueId value = Call(Convolution{attributes, swaps}, operands,
                               {DenseStrides(b_.sizes(operands[0]), order), DenseStrides(b_.sizes(operands[1]), order)},
                               {dtype, sizes}, order);
    return b_.Reshape(swaps ? b_.Transpose(value, 0, 1) : value, graph_.sizes(result));
  }

  static bool IsFilterGradient(const op::Convolution& attributes, SizeSpan input, SizeSpan window, SizeSpan result) {
    constexpr int64_t kLargestFilter = 64;
    const int64_t taps = HintOf(graph::Product(window.subspan(2)));
    const int64_t pixels = HintOf(graph::Product(result.subspan(2)));
    if (attributes.groups > 1 || taps <= pixels || pixels > kLargestFilter ||
        attributes.stride != Sizes(attributes.stride.size(), 1))
      return false;
    for (size_t d = 2; d < input.size(); ++d) {
      const Size room = input[d] + attributes.padding[d - 2] * 2 - result[d];
      if (FloorDiv(room, attributes.dilation[d - 2]) + 1 != window[d]) return false;
    }
    return true;
  }

  ValueId Attend(const op::Attention& attention, ValueSpan given, ValueId result) {
    const ValueIds operands = AsUsed(given, result);
    std::vector<Sizes> strides;
    for (ValueId operand : operands) strides.push_back(HeadStrides(operand));
    const DimOrder order = WithInnermost(OrderOfStrides(strides[0]), 3);
    return Call(Attention{attention.scale}, operands, std::move(strides), {b_.dtype(operands[0]), graph_.sizes(result)},
                order);
  }

  const graph::Graph& graph_;
  const std::vector<DType> as_used_;
  std::vector<int> users_;
  std::vector<LibraryCall>& calls_;
  Builder b_;
  PreferredLayouts layouts_{b_.graph()};
  absl::flat_hash_map<ValueId, ValueIds> factors_;  // The new operands of each old product.
};

}  // namespace

absl::StatusOr<graph::Graph> UseLibraries(const graph::Graph& graph, bool fused_attention,
                                          std::vector<LibraryCall>& calls) {
  const std::vector<DType> as_used = TypesAsUsed(graph);
  const absl::StatusOr<graph::Graph> expanded =
      ExpandProducts(graph, [&](Builder& b, const Node& node, ValueSpan operands) {
        return fused_attention && SuitsCudnn(b, node, operands, as_used[node.result().index]);
      });
  return expanded.ok() ? LibraryPass(*expanded, calls).Run() : expanded;
}

}  // namespace dynamo::codegen::cuda
