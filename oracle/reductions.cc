#include "oracle/reductions.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <span>
#include <vector>

#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "oracle/arithmetic.h"
#include "oracle/element.h"
#include "oracle/tensor.h"

namespace dynamo::oracle {
namespace {

using graph::DType;
using graph::ReduceKind;
using graph::Scalar;
using graph::ScalarOp;
using graph::TensorType;

// A sum must be blocked or cascaded, as eager's is: its error may not grow with its length beyond this many roundings.
constexpr int kSumDepth = 256;

// Folds elements one at a time, by any kind but argmin and argmax.
class Accumulator {
 public:
  Accumulator(ReduceKind kind, DType dtype) : dtype_(dtype), sum_(dtype, kSumDepth), product_(dtype) {
    Scalar identity = Scalar::FromInt(0, dtype);
    if (kind == ReduceKind::kProd) {
      op_ = ScalarOp::kMul;
      identity = Scalar::FromInt(1, dtype);
    } else if (kind == ReduceKind::kMin || kind == ReduceKind::kAll) {
      op_ = ScalarOp::kMin;
      identity = Scalar::Highest(dtype);
    } else if (kind == ReduceKind::kMax || kind == ReduceKind::kAny) {
      op_ = ScalarOp::kMax;
      identity = Scalar::Lowest(dtype);
    }
    folded_ = Element::Exactly(ToNumber(identity));
  }

  void Take(const Element& element) {
    if (!order_matters()) {
      folded_ = Apply(op_, dtype_, folded_, element);
    } else if (op_ == ScalarOp::kAdd) {
      sum_.Add(element);
    } else {
      product_.Multiply(element);
    }
  }

  Element Result() const {
    if (!order_matters()) return folded_;
    return op_ == ScalarOp::kAdd ? sum_.Result() : product_.Result();
  }

 private:
  bool order_matters() const { return IsFloat(dtype_) && (op_ == ScalarOp::kAdd || op_ == ScalarOp::kMul); }

  DType dtype_;
  ScalarOp op_ = ScalarOp::kAdd;
  Element folded_;
  FloatSum sum_;
  FloatProduct product_;
};

// The position of the first NaN, or else of the first greatest element.
Element ArgMax(std::span<const Element> elements) {
  const auto beats = [](Number a, Number b) { return a > b || (std::isnan(a) && !std::isnan(b)); };
  const auto best_case = [](const Bounds& bounds) { return bounds.may_be_nan ? kNaN : bounds.high; };
  const auto worst_case = [](const Bounds& bounds) { return bounds.has_numbers() ? bounds.low : kNaN; };
  std::size_t winner = 0;
  std::size_t surest = 0;  // The winner if every element is at its worst.
  for (std::size_t i = 1; i < elements.size(); ++i) {
    if (beats(elements[i].value, elements[winner].value)) winner = i;
    if (beats(worst_case(elements[i].bounds), worst_case(elements[surest].bounds))) surest = i;
  }
  Element result{static_cast<Number>(winner), {}};
  const Number to_beat = worst_case(elements[surest].bounds);
  for (std::size_t i = 0; i < elements.size(); ++i) {
    const Number best = best_case(elements[i].bounds);
    if (i <= surest ? !beats(to_beat, best) : beats(best, to_beat)) result.bounds.Include(static_cast<Number>(i));
  }
  return result;
}

Element Negated(const Element& a) { return {-a.value, {-a.bounds.high, -a.bounds.low, a.bounds.may_be_nan}}; }

// The scores of query `row`, {batch, head, m}, against the keys that it sees. As in eager, they are rounded to the
// dtype, so a huge negative mask swallows the product.
std::vector<Element> Scores(const graph::op::Attention& op, IntSpan row, const Tensor& q, const Tensor& k,
                            const Tensor* mask) {
  const DType dtype = q.dtype();
  const std::int64_t key_head = row[1] / (q.sizes()[1] / k.sizes()[1]);
  Element scale = Element::Exactly(op.scale);
  scale.bounds.Widen(2 * Precision::Of(dtype).epsilon, 0);  // A kernel may round it.
  std::vector<Element> scores;
  for (std::int64_t n = 0; n < k.sizes()[2] && (!op.causal || n <= row[2]); ++n) {
    FloatSum scaled(dtype);
    FloatSum unscaled(dtype);
    for (std::int64_t d = 0; d < q.sizes()[3]; ++d) {
      const Element& query = q.at({row[0], row[1], row[2], d});
      const Element& key = k.at({row[0], key_head, n, d});
      scaled.AddProduct(Apply(ScalarOp::kMul, dtype, query, scale), key);
      unscaled.AddProduct(query, key);
    }
    // Scaling first and scaling last overflow on different inputs.
    Element score = scaled.Result();
    score.bounds.Include(Apply(ScalarOp::kMul, dtype, unscaled.Result(), scale).bounds);
    if (mask != nullptr) score = Apply(ScalarOp::kAdd, DType::kF64, score, mask->at({row[0], row[1], row[2], n}));
    scores.push_back(Cast(score, DType::kF64, dtype));
  }
  return scores;
}

// exp(score - greatest score) for each score, or nothing if all are -inf.
std::optional<std::vector<Element>> SoftmaxWeights(std::vector<Element> scores, DType dtype) {
  Number peak = -kInfinity;
  bool all_masked = true;
  for (const Element& score : scores) {
    peak = std::max(peak, score.value);
    all_masked = all_masked && score.value == -kInfinity;
  }
  if (all_masked) return std::nullopt;
  const Precision precision = Precision::Of(dtype);
  for (Element& score : scores) {
    Element exponent = Apply(ScalarOp::kSub, dtype, score, Element::Exactly(peak));
    exponent.bounds.Widen(2 * precision.epsilon, 0);
    score = Apply(ScalarOp::kExp, dtype, exponent);
    // A kernel that meets the peak late rescales what it has summed, each time by another exp.
    score.bounds.Widen((kLibraryEpsilons + static_cast<Number>(scores.size())) * precision.epsilon, 0);
  }
  return scores;
}

}  // namespace

Tensor Reduce(const graph::op::Reduce& op, const TensorType& type, const Tensor& source) {
  Ints reduced_sizes;
  for (int dim : op.dims) reduced_sizes.push_back(source.sizes()[dim]);
  return {type, [&](const Ints& kept) {
            Ints at = kept;
            for (int dim : op.dims) at.insert(at.begin() + dim, 0);
            std::vector<Element> elements;
            ForEachCoordinate(reduced_sizes, [&](const Ints& reduced) {
              for (std::size_t i = 0; i < reduced.size(); ++i) at[op.dims[i]] = reduced[i];
              elements.push_back(op.kind == ReduceKind::kArgMin ? Negated(source.at(at)) : source.at(at));
            });
            if (op.kind == ReduceKind::kArgMin || op.kind == ReduceKind::kArgMax) return ArgMax(elements);
            Accumulator accumulator(op.kind, type.dtype);
            for (const Element& element : elements) accumulator.Take(element);
            return accumulator.Result();
          }};
}

Tensor Scan(const graph::op::Scan& op, const TensorType& type, const Tensor& source) {
  Tensor result = source;
  Ints starts = source.sizes();
  starts[op.dim] = 1;
  ForEachCoordinate(starts, [&](const Ints& start) {
    Accumulator accumulator(op.kind, IsFloat(type.dtype) ? DType::kF64 : type.dtype);
    for (Ints at = start; at[op.dim] < source.sizes()[op.dim]; ++at[op.dim]) {
      accumulator.Take(source.at(at));
      result.at(at) = accumulator.Result();
      if (IsFloat(type.dtype)) result.at(at).bounds.RoundOutward(type.dtype);
    }
  });
  return result;
}

Tensor Matmul(const TensorType& type, const Tensor& a, const Tensor& b) {
  return {type, [&](const Ints& at) {
            Ints in_a = at;
            Ints in_b = at;
            FloatSum sum(type.dtype);
            for (std::int64_t k = 0; k < a.sizes().back(); ++k) {
              in_a[at.size() - 1] = in_b[at.size() - 2] = k;
              sum.AddProduct(a.at(in_a), b.at(in_b));
            }
            return sum.Result();
          }};
}

Tensor Convolve(const graph::op::Convolution& op, const TensorType& type, const Tensor& input, const Tensor& weight) {
  const Ints stride = ToInts(op.stride);
  const Ints padding = ToInts(op.padding);
  const Ints dilation = ToInts(op.dilation);
  Ints filter_sizes = weight.sizes();
  filter_sizes[0] = 1;
  return {type, [&](const Ints& at) {
            const std::int64_t group = at[1] / (weight.sizes()[0] / op.groups);
            FloatSum sum(type.dtype);
            bool may_be_nan = false;
            Ints in_input = at;
            ForEachCoordinate(filter_sizes, [&](Ints tap) {
              tap[0] = at[1];
              in_input[1] = (group * filter_sizes[1]) + tap[1];
              for (std::size_t d = 0; d < stride.size(); ++d) {
                in_input[d + 2] = (at[d + 2] * stride[d]) + (tap[d + 2] * dilation[d]) - padding[d];
              }
              if (input.Contains(in_input)) {
                sum.AddProduct(input.at(in_input), weight.at(tap));
              } else if (!weight.at(tap).bounds.finite()) {
                may_be_nan = true;  // Some of eager's algorithms multiply the padding, and some skip it.
              }
            });
            Element result = sum.Result();
            result.bounds.may_be_nan |= may_be_nan;
            return result;
          }};
}

Tensor Attend(const graph::op::Attention& op, const TensorType& type, const Tensor& q, const Tensor& k, const Tensor& v,
              const Tensor* mask) {
  std::optional<std::vector<Element>> weights;
  bool scores_are_sure = true;
  return {type, [&](const Ints& at) {
            if (at[3] == 0) {  // A new row.
              const std::vector<Element> scores = Scores(op, at, q, k, mask);
              scores_are_sure = std::ranges::all_of(
                  scores, [](const Element& score) { return score.bounds.finite() || score.bounds.exact(); });
              weights = SoftmaxWeights(scores, type.dtype);
            }
            const std::int64_t value_head = at[1] / (q.sizes()[1] / v.sizes()[1]);
            FloatSum numerator(type.dtype);
            FloatSum denominator(type.dtype);
            bool values_are_finite = true;
            for (std::int64_t n = 0; n < v.sizes()[2]; ++n) {
              const Element& value = v.at({at[0], value_head, n, at[3]});
              values_are_finite = values_are_finite && value.bounds.finite();
              if (!weights || n >= std::ssize(*weights)) continue;
              numerator.AddProduct((*weights)[n], value);
              denominator.Add((*weights)[n]);
            }
            Element result = weights ? Apply(ScalarOp::kDiv, type.dtype, numerator.Result(), denominator.Result())
                                     : Element{0, {-0.0L, 0.0L}};
            // Whether a masked infinity is multiplied by zero or skipped depends on the kernel's blocks.
            if (!scores_are_sure || !values_are_finite) result.bounds = Bounds::Anything(type.dtype);
            result.bounds.Widen(Precision::Of(type.dtype).epsilon, Precision::Of(type.dtype).min_normal);
            return result;
          }};
}

}  // namespace dynamo::oracle
