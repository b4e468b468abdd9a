#include "oracle/generator.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/builder.h"
#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"
#include "oracle/operand_source.h"
#include "oracle/random.h"
#include "oracle/shapes.h"

namespace dynamo::oracle {
namespace {

using graph::Coordinate;
using graph::Coordinates;
using graph::Dims;
using graph::DType;
using graph::DTypeSet;
using graph::kBools;
using graph::kFloats;
using graph::kIntegers;
using graph::Product;
using graph::ReduceKind;
using graph::Scalar;
using graph::ScalarOp;
using graph::Size;
using graph::Sizes;
using graph::TensorType;
using graph::ValueId;
using graph::ValueIds;

constexpr int kMaxRank = 5;
// Products in a matmul, convolution or attention, for each element of the budget.
constexpr int kProductsPerElement = 24;

class Generator {
 public:
  Generator(std::uint64_t seed, std::int64_t budget) : random_(seed), budget_(budget) {}

  absl::StatusOr<graph::Graph> Generate(int steps) && {
    const DType dtype = RandomDType(random_);
    values_.push_back(
        operands_.Input({dtype, RandomSizes(random_, random_.Pick({0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4}), budget_)}));
    for (int step = 0; step < steps; ++step) {
      const ValueId x = random_.OneIn(4) ? random_.PickFrom(values_) : values_.back();
      const ValueId result = (this->*PickMove())(x);
      if (Count(result) > 4 * budget_ || b_.rank(result) > kMaxRank + 1) continue;
      used_.push_back(x);
      values_.push_back(result);
    }
    for (ValueId value : values_) {
      if (value != values_.back() && std::ranges::count(used_, value) > 0 && !random_.OneIn(6)) continue;
      b_.Output(value, RandomStrides(random_, b_.sizes(value)));
    }
    return std::move(b_).Finish();
  }

 private:
  using Move = ValueId (Generator::*)(ValueId);

  Move PickMove() {
    static constexpr std::pair<Move, int> kWeights[] = {
        {&Generator::Arithmetic, 18}, {&Generator::AnyScalarOp, 16}, {&Generator::Cast, 5},
        {&Generator::View, 16},       {&Generator::Pad, 3},          {&Generator::Concat, 4},
        {&Generator::Gather, 3},      {&Generator::Scatter, 4},      {&Generator::Reduce, 8},
        {&Generator::Normalise, 4},   {&Generator::Pool, 2},         {&Generator::Scan, 2},
        {&Generator::Check, 2},       {&Generator::Matmul, 6},       {&Generator::Convolve, 5},
        {&Generator::Attend, 3},      {&Generator::Call, 2},         {&Generator::WriteBack, 5}};
    while (true) {
      const auto [move, weight] = random_.PickFrom(kWeights);
      if (random_.Below(20) < weight) return move;
    }
  }

  std::int64_t Count(ValueId x) const { return b_.type(x).elements().constant(); }
  int Extent(ValueId x, int dim) const { return static_cast<int>(b_.sizes(x)[dim].constant()); }
  // How many times over `x` fits in the budget.
  std::int64_t Room(ValueId x) const {
    return std::max<std::int64_t>(budget_ / std::max<std::int64_t>(Count(x), 1), 1);
  }

  // The moves.

  ValueId ApplyTo(ScalarOp op, ValueId x) {
    const graph::ScalarOpInfo& info = Info(op);
    x = operands_.Within(info.operands, x);
    if (info.arity == 1) return b_.Unary(op, x);
    ValueIds operands = {
        x, random_.OneIn(5) ? b_.Constant(operands_.AnyScalar(b_.dtype(x)), b_.sizes(x)) : operands_.Like(x)};
    if (random_.OneIn(3)) std::swap(operands[0], operands[1]);
    if (op == ScalarOp::kSelect) operands.insert(operands.begin(), operands_.Any(DType::kBool, b_.sizes(x)));
    return b_.Pointwise(op, operands);
  }

  ValueId Arithmetic(ValueId x) {
    using enum ScalarOp;
    return ApplyTo(random_.Pick({kAdd, kAdd, kAdd, kSub, kMul, kMul, kMax, kMin, kSelect}), x);
  }

  ValueId AnyScalarOp(ValueId x) {
    const graph::ScalarOpInfo* info = &graph::AllScalarOps()[random_.Below(std::ssize(graph::AllScalarOps()))];
    if (!Contains(info->operands, b_.dtype(x)) && !random_.OneIn(4)) return AnyScalarOp(x);
    return info->op == ScalarOp::kCast ? Cast(x) : ApplyTo(info->op, x);
  }

  ValueId Cast(ValueId x) { return b_.Cast(x, random_.PickFrom(graph::kComputableDTypes)); }

  ValueId Slice(ValueId x, int dim) {
    const int extent = Extent(x, dim);
    const int step = random_.Pick({1, 1, 2, 3});
    const int start = random_.Below((extent / 2) + 1);
    const int most = (extent - start + step - 1) / step;
    return b_.Slice(x, dim, start, random_.OneIn(2) ? most : std::min(most, RandomExtent(random_, most)), step);
  }

  // Adds a last dimension that slides along `dim`.
  ValueId Windows(ValueId x, int dim) {
    const int window = std::min(random_.Between(2, 3), Extent(x, dim));
    const int stride = random_.Between(1, 2);
    Sizes sizes = b_.sizes(x);
    sizes[dim] = FloorDiv(sizes[dim] - window, stride) + 1;
    Sizes at = Coordinates(sizes);
    at[dim] = (at[dim] * stride) + Coordinate(b_.rank(x), window);
    sizes.push_back(window);
    return b_.Reindex(x, sizes, at);
  }

  // A roll, a repeat, an upsampling, or a replicating or reflecting pad.
  ValueId Remap(ValueId x, int dim) {
    Sizes sizes = b_.sizes(x);
    const Size last = sizes[dim] - 1;
    const Size shift = random_.Below(Extent(x, dim));
    const int kind = random_.Below(5);
    sizes[dim] = kind == 0 ? sizes[dim] : sizes[dim] + (kind < 3 ? sizes[dim] : shift);
    Sizes at = Coordinates(sizes);
    const Size c = at[dim];
    const Size choices[] = {Mod(c + shift, last + 1), Mod(c, last + 1), FloorDiv(c, 2), Min(Max(c - 1, 0), last),
                            Max(c - shift, shift - c)};
    at[dim] = choices[kind];
    return b_.Reindex(x, sizes, at);
  }

  ValueId View(ValueId x) {
    const int choice = random_.Below(12);
    if (choice == 0 || b_.rank(x) == 0) {
      const int dim = random_.Between(0, b_.rank(x));
      Sizes sizes = b_.sizes(x);
      sizes.insert(sizes.begin() + dim, RandomExtent(random_, 2 * Room(x)));
      return b_.Expand(b_.Unsqueeze(x, dim), sizes);
    }
    if (choice < 4) return b_.Reshape(x, RandomRegrouping(random_, b_.sizes(x)));
    const int dim = random_.Below(b_.rank(x));
    if (choice < 7 || Extent(x, dim) == 0) return b_.Permute(x, RandomPermutation(random_, b_.rank(x)));
    if (choice < 9) return Slice(x, dim);
    if (choice == 9) return random_.OneIn(2) ? b_.Flip(x, {dim}) : b_.At(x, dim, random_.Below(Extent(x, dim)));
    return random_.OneIn(4) ? Windows(x, dim) : Remap(x, dim);
  }

  ValueId Pad(ValueId x) {
    Sizes low;
    Sizes high;
    for (int d = 0; d < b_.rank(x); ++d) {
      low.push_back(random_.Pick({0, 0, 0, 1, 2, Extent(x, d) > 8 ? 17 : 0}));
      high.push_back(random_.Pick({0, 0, 0, 1, 3, Extent(x, d) > 1 ? -1 : 0}));
    }
    return b_.Pad(x, low, high, operands_.AnyScalar(b_.dtype(x)));
  }

  ValueId Concat(ValueId x) {
    x = operands_.WithRank(1, x);
    const int dim = random_.Below(b_.rank(x));
    ValueIds pieces = {x};
    for (int more = random_.Pick({1, 1, 2, 5}); more > 0; --more) {
      Sizes sizes = b_.sizes(x);
      if (random_.OneIn(2)) sizes[dim] = RandomExtent(random_, Extent(x, dim) + 1);
      pieces.push_back(operands_.Any(b_.dtype(x), sizes));
    }
    random_.Shuffle(pieces);
    return b_.Concat(pieces, dim);
  }

  // How a gather or a scatter addresses its target.
  struct Addressing {
    Sizes domain;
    Dims dims;
    ValueIds indices;
  };

  Addressing Address(ValueId target) {
    Addressing addressing{b_.sizes(target), RandomDims(random_, b_.rank(target)), {}};
    for (int dim : addressing.dims) addressing.domain[dim] = RandomExtent(random_, Extent(target, dim) + 3);
    for (int dim : addressing.dims) {
      Sizes varying = addressing.domain;
      if (random_.OneIn(2)) {  // One index for a whole row, as in an embedding.
        std::ranges::fill(varying, 1);
        varying[dim] = addressing.domain[dim];
      }
      addressing.indices.push_back(b_.Expand(operands_.Indices(varying, Extent(target, dim)), addressing.domain));
    }
    return addressing;
  }

  ValueId Gather(ValueId x) {
    x = operands_.WithRank(1, x);
    const auto [domain, dims, indices] = Address(x);
    return b_.Gather(x, Coordinates(domain), dims, indices);
  }

  // A strided region of `x`, as coordinates into it.
  std::pair<Sizes, Sizes> Region(ValueId x) {
    Sizes sizes = b_.sizes(x);
    Sizes at = Coordinates(sizes);
    for (int d = 0; d < b_.rank(x); ++d) {
      if (Extent(x, d) == 0 || random_.OneIn(2)) continue;
      const int start = random_.Below(Extent(x, d));
      const int step = random_.Pick({1, 1, 2});
      sizes[d] = random_.Between(1, (Extent(x, d) - start + step - 1) / step);
      at[d] = start + (Coordinate(d, sizes[d]) * step);
    }
    return {sizes, at};
  }

  ValueId Scatter(ValueId x) {
    x = operands_.WithRank(1, x);
    const bool accumulate = Contains(kIntegers | kFloats, b_.dtype(x)) && random_.OneIn(2);
    if (random_.OneIn(3)) {
      const auto [sizes, at] = Region(x);
      const ValueId updates = random_.OneIn(2) ? operands_.Any(b_.dtype(x), sizes) : Updated(b_.Reindex(x, sizes, at));
      return b_.Scatter(x, updates, at, {}, {}, accumulate);
    }
    const auto [domain, dims, indices] = Address(x);
    return b_.Scatter(x, operands_.Any(b_.dtype(x), domain), Coordinates(domain), dims, indices, accumulate);
  }

  // A value of the same type that depends on `x`, as after an in-place op.
  ValueId Updated(ValueId x) { return b_.Cast(Arithmetic(x), b_.dtype(x)); }

  ValueId ReduceOver(ValueId x, const Dims& dims, bool keep_dims) {
    using enum ReduceKind;
    if (b_.dtype(x) == DType::kBool && !random_.OneIn(3))
      return b_.Reduce(random_.Pick({kAny, kAll}), x, dims, keep_dims);
    const ReduceKind kind =
        Count(x) == 0 ? kSum : random_.Pick({kSum, kSum, kSum, kProd, kMin, kMax, kArgMin, kArgMax});
    const DTypeSet dtypes = kIntegers | kFloats | (kind == kSum || kind == kProd ? 0 : kBools);
    return b_.Reduce(kind, operands_.Within(dtypes, x), dims, keep_dims);
  }

  ValueId Reduce(ValueId x) {
    x = operands_.WithRank(1, x);
    const Dims dims = RandomDims(random_, b_.rank(x));
    const bool keep_dims = random_.OneIn(2);
    const ValueId reduced = ReduceOver(x, dims, keep_dims);
    if (!keep_dims || random_.OneIn(2)) return reduced;
    const ValueId spread = operands_.Within(kIntegers | kFloats, b_.Expand(reduced, b_.sizes(x)));
    return b_.Sub(b_.Cast(x, b_.dtype(spread)), spread);
  }

  // A softmax or a layer norm.
  ValueId Normalise(ValueId x) {
    if (Count(x) == 0) return x;
    x = operands_.WithRank(1, operands_.Within(kFloats, x));
    const Dims dims = RandomDims(random_, b_.rank(x));
    const auto over = [&](ReduceKind kind, ValueId v) {
      return b_.Expand(b_.Reduce(kind, v, dims, true), b_.sizes(x));
    };
    if (random_.OneIn(2)) {
      const ValueId weights = b_.Unary(ScalarOp::kExp, b_.Sub(x, over(ReduceKind::kMax, x)));
      return b_.Div(weights, over(ReduceKind::kSum, weights));
    }
    double count = 1;
    for (int dim : dims) count *= Extent(x, dim);
    const ValueId divisor = b_.ConstantLike(x, count);
    const ValueId centred = b_.Sub(x, b_.Div(over(ReduceKind::kSum, x), divisor));
    const ValueId variance = b_.Div(over(ReduceKind::kSum, b_.Mul(centred, centred)), divisor);
    return b_.Mul(centred, b_.Unary(ScalarOp::kRsqrt, b_.Add(variance, b_.ConstantLike(x, 1e-5))));
  }

  ValueId Pool(ValueId x) {
    if (Count(x) == 0) return x;
    x = operands_.WithRank(2, x);
    const int rank = b_.rank(x);
    Sizes margin(rank);
    margin[rank - 1] = margin[rank - 2] = random_.Below(2);
    x = b_.Pad(x, margin, margin, random_.OneIn(2) ? Scalar() : Scalar::Lowest(b_.dtype(x)));
    return ReduceOver(Windows(Windows(x, rank - 2), rank - 1), {rank, rank + 1}, false);
  }

  ValueId Scan(ValueId x) {
    x = operands_.WithRank(1, operands_.Within(kIntegers | kFloats, x));
    const int dim = random_.Below(b_.rank(x));
    return b_.Scan(random_.OneIn(4) ? ReduceKind::kProd : ReduceKind::kSum, x, dim);
  }

  // Fails if an element has one particular value.
  ValueId Check(ValueId x) {
    const ValueId checked = operands_.Within(kIntegers | kFloats, x);
    b_.Check(b_.Binary(ScalarOp::kNe, checked, b_.ConstantLike(checked, random_.Pick({0, 1, 19, 99, 99}))));
    return x;
  }

  // The greatest extent that a new dimension may have, if each of its elements costs `products`.
  std::int64_t Affordable(Size products) const {
    return budget_ * kProductsPerElement / std::max<std::int64_t>(products.constant(), 1);
  }

  ValueId Matmul(ValueId x) {
    const int rank = random_.Pick({2, 2, 2, 3, 3, 4});
    ValueId a = operands_.FloatOfRank(x, rank, RandomSizes(random_, rank, budget_));
    const bool on_the_right = random_.OneIn(4);
    const int k = on_the_right ? rank - 2 : rank - 1;
    Sizes sizes = b_.sizes(a);
    const std::int64_t limit = std::min(Affordable(Count(a)), Room(a) * 2 * Extent(a, k));
    sizes[on_the_right ? rank - 2 : rank - 1] = RandomExtent(random_, limit);
    sizes[on_the_right ? rank - 1 : rank - 2] = Extent(a, k);
    const ValueId other = operands_.Any(b_.dtype(a), sizes);
    return on_the_right ? b_.Matmul(other, a) : b_.Matmul(a, other);
  }

  ValueId Convolve(ValueId x) {
    const int spatial = random_.Pick({1, 2, 2, 2, 2, 3});
    Sizes fresh = {random_.Between(1, 2), RandomExtent(random_, std::min<std::int64_t>(budget_ / 16, 300))};
    const Sizes image = RandomSizes(random_, spatial, budget_ / std::max<std::int64_t>(Product(fresh).constant(), 1));
    fresh.insert(fresh.end(), image.begin(), image.end());
    const ValueId input = operands_.FloatOfRank(x, spatial + 2, fresh);
    if (Count(input) == 0) return input;

    const int channels = Extent(input, 1);
    graph::op::Convolution convolution;
    convolution.groups = random_.Pick({1, 1, 1, channels, channels % 2 == 0 ? 2 : 1, channels % 3 == 0 ? 3 : 1});
    Sizes weight = {0, channels / convolution.groups};
    const bool pointwise = random_.OneIn(4);
    Size products = Count(input);
    for (int d = 0; d < spatial; ++d) {
      const int dilation = random_.Pick({1, 1, 1, 1, 2});
      const int padding = pointwise ? 0 : random_.Pick({0, 1, 1, 2, 3});
      const int widest = ((Extent(input, d + 2) + (2 * padding) - 1) / dilation) + 1;
      weight.push_back(std::min(pointwise ? 1 : random_.Pick({1, 2, 3, 3, 3, 5, 7}), widest));
      convolution.stride.push_back(random_.Pick({1, 1, 1, 2, 2, 3}));
      convolution.padding.push_back(padding);
      convolution.dilation.push_back(dilation);
      products *= weight.back();
    }
    const bool depthwise = convolution.groups == channels && !random_.OneIn(3);
    const std::int64_t limit = std::min(4 * Affordable(products), 3 * Room(input) * weight[1].constant());
    weight[0] = convolution.groups * (depthwise ? 1 : RandomExtent(random_, limit));
    return b_.Convolution(input, operands_.Any(b_.dtype(input), weight), convolution);
  }

  ValueId Attend(ValueId x) {
    Sizes fresh = {random_.Between(1, 2), random_.Pick({1, 2, 3, 4})};
    const Sizes matrix = RandomSizes(random_, 2, budget_ / Product(fresh).constant());
    fresh.insert(fresh.end(), matrix.begin(), matrix.end());
    const ValueId q = operands_.FloatOfRank(x, 4, fresh);
    if (Count(q) == 0) return q;

    const DType dtype = b_.dtype(q);
    const Sizes sizes = b_.sizes(q);
    const int heads = Extent(q, 1);
    const int key_heads = random_.Pick({heads, heads, 1, heads % 2 == 0 ? heads / 2 : heads});
    const int keys = RandomExtent(random_, std::min<std::int64_t>(Affordable(Count(q)), 1100));
    const ValueId k = operands_.Any(dtype, {sizes[0], key_heads, keys, sizes[3]});
    const Size width = random_.OneIn(3) ? RandomExtent(random_, Extent(q, 3) + 2) : sizes[3];
    const ValueId v = operands_.Any(dtype, {sizes[0], key_heads, keys, width});
    std::optional<ValueId> mask;
    if (random_.OneIn(2)) mask = operands_.Any(dtype, {sizes[0], sizes[1], sizes[2], keys});
    if (mask && random_.OneIn(2)) {  // Hides some columns or whole rows, in one of the two customary ways.
      const ValueId hidden = b_.Constant(
          Scalar::FromDouble(
              random_.Pick({-std::numeric_limits<float>::infinity(), -std::numeric_limits<float>::max()}), dtype),
          b_.sizes(*mask));
      mask = b_.Select(operands_.Any(DType::kBool, b_.sizes(*mask)), *mask, hidden);
    }
    return b_.Attention(q, k, v, mask, {random_.Pick({1.0, 1 / std::sqrt(Extent(q, 3)), -0.25}), random_.OneIn(3)});
  }

  ValueId Call(ValueId x) {
    graph::op::Call call{next_call_id_++, {}, {}, random_.OneIn(2)};
    ValueIds operands = {x, random_.PickFrom(values_)};
    operands.resize(random_.Pick({0, 1, 1, 1, 2}));
    for (ValueId operand : operands) call.operand_strides.push_back(RandomStrides(random_, b_.sizes(operand)));
    if (random_.OneIn(4)) {  // A broadcast operand, passed with a stride of 0.
      Sizes strides = RandomStrides(random_, b_.sizes(x));
      Sizes sizes = b_.sizes(x);
      strides.insert(strides.begin(), 0);
      sizes.insert(sizes.begin(), 3);
      call.operand_strides.push_back(strides);
      operands.push_back(b_.Expand(x, sizes));
    }
    std::vector<TensorType> results(random_.Between(1, 2), b_.type(x));
    for (const TensorType& result : results) call.result_strides.push_back(RandomStrides(random_, result.sizes));
    const ValueIds values = b_.Call(std::move(call), operands, results);
    return random_.PickFrom(values);
  }

  // Updates a region of an input, perhaps from a shifted or transposed part of the same input.
  ValueId WriteBack(ValueId x) {
    if (operands_.writable_inputs().empty()) return x;
    const int number = random_.PickFrom(operands_.writable_inputs());
    const ValueId input = b_.graph().inputs()[number];
    if (b_.rank(input) > 0 && random_.OneIn(3)) {  // As when a cache is updated by index.
      const ValueId scattered = Scatter(input);
      b_.WriteBack(number, scattered, 0, b_.graph().input_strides(number));
      return random_.Pick({scattered, input, x});
    }
    const auto [sizes, at] = Region(input);
    ValueId value = b_.Reindex(input, sizes, at);
    const int choice = random_.Below(4);
    if (choice == 0) value = operands_.Any(b_.dtype(input), sizes);
    if (choice == 1) value = b_.Reindex(input, sizes, Coordinates(sizes));
    if (choice == 2 && !sizes.empty()) value = b_.Flip(value, {random_.Below(std::ssize(sizes))});
    if (choice != 0) value = Updated(value);
    const Size address = graph::Dot(at, b_.graph().input_strides(number));
    Sizes strides;
    for (Size c : Coordinates(sizes)) strides.push_back(c.is_constant() ? 1 : address.CoefficientOf(c).value_or(0));
    b_.WriteBack(number, value, address.offset(), strides);
    return random_.OneIn(2) ? value : x;
  }

  Random random_;
  std::int64_t budget_;  // Roughly the most elements that a value should have.
  graph::Builder b_;
  std::vector<ValueId> values_;  // What the moves have given.
  std::vector<ValueId> used_;    // What they have been applied to.
  OperandSource operands_{random_, b_, values_};
  std::int64_t next_call_id_ = 0;
};

}  // namespace

absl::StatusOr<graph::Graph> RandomGraph(std::uint64_t seed, int steps, std::int64_t elements) {
  return Generator(seed, elements).Generate(steps);
}

}  // namespace dynamo::oracle
