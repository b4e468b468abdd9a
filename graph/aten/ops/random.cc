// Ops that draw from PyTorch's generator. They stay ATen calls, so that the stream is eager's.

#include "graph/aten/ops/families.h"

namespace dynamo::graph::aten {
namespace {

Effects Draws(const Args& /*args*/) { return {.random = true}; }

Results Reals(DType dtype, const Layout& layout) {
  Require(IsFloat(dtype), "the distribution needs a float type");
  return {Fresh(dtype, layout)};
}

Results Rand(const Args& args) { return Reals(args.OptionsTypeOr(1, args.default_dtype()), InFormat(args.Ints(0))); }

Results RandLike(const Args& args) { return Reals(args.OptionsTypeOr(1, args.dtype(0)), args.LayoutLikeSelf(5)); }

Results RealsLikeSelf(const Args& args) { return Reals(args.dtype(0), InFormat(args.sizes(0))); }

// `high` is the position of the bound, which follows the low one if there is any.
Results Integers(const Args& args, int high, bool has_low, DType dtype, const Layout& layout) {
  const std::int64_t low = has_low ? args.Int(high - 1) : 0;
  Require(low < args.Int(high), "the interval is empty");
  for (std::int64_t end : {low, args.Int(high) - 1}) {
    Require(Scalar::FromInt(end, dtype).AsInt() == end, "the dtype cannot hold the interval");
  }
  return {Fresh(dtype, layout)};
}

template <int kHigh>
Results Randint(const Args& args) {
  return Integers(args, kHigh, kHigh == 1, args.OptionsTypeOr(kHigh + 2, DType::kI64), InFormat(args.Ints(kHigh + 1)));
}

template <int kHigh>
Results RandintLike(const Args& args) {
  return Integers(args, kHigh, kHigh == 2, args.OptionsTypeOr(kHigh + 1, args.dtype(0)),
                  args.LayoutLikeSelf(kHigh + 5));
}

Results Randperm(const Args& args) { return {Contiguous(args.OptionsTypeOr(1, DType::kI64), {args.Extent(0)})}; }

Results AnyLikeSelf(const Args& args) { return {Contiguous(args.dtype(0), args.sizes(0))}; }

Results BernoulliOfNumber(const Args& args) {
  Require(args.Float(1) >= 0 && args.Float(1) <= 1, "the probability is out of range");
  return AnyLikeSelf(args);
}

Results BernoulliOfTensor(const Args& args) {
  args.RequireType(1, kAnyFloat);
  Require(ExpandsTo(args.sizes(1), args.sizes(0)), "the probabilities do not broadcast");
  return AnyLikeSelf(args);
}

Results Uniform(const Args& args) {
  Require(args.Float(1) <= args.Float(2), "the interval is empty");
  for (int i : {1, 2}) RequireFits(args.Number(i), args.dtype(0));
  return RealsLikeSelf(args);
}

Results Normal(const Args& args) {
  Require(args.Float(2) >= 0, "the deviation is negative");
  return RealsLikeSelf(args);
}

// (mean, std, sizes, generator, options...)
Results NormalOfNumbers(const Args& args) {
  Require(args.Float(1) >= 0, "the deviation is negative");
  return Reals(args.OptionsTypeOr(4, args.default_dtype()), InFormat(args.Ints(2)));
}

Results Exponential(const Args& args) {
  Require(args.Float(1) > 0, "the rate is not positive");
  return RealsLikeSelf(args);
}

Results Multinomial(const Args& args) {
  args.RequireType(0, kAnyFloat);
  Require(args.rank(0) == 1 || args.rank(0) == 2, "expected one or two dimensions");
  const Size samples = args.Int(1);
  Require(samples > 0 && (args.Flag(2) || samples <= args.sizes(0).back()), "the number of samples is out of range");
  return {Contiguous(DType::kI64, With(args.sizes(0), args.rank(0) - 1, samples))};
}

// (input, p, train) -> (output, mask)
Results Dropout(const Args& args) {
  Cover(args.OnCuda() && args.layout(0).elements() > 0 && (!args.Has(2) || args.Flag(2)) && args.Float(1) > 0 &&
            args.Float(1) < 1,
        "eager takes a shortcut");
  return {Fresh(args.RequireType(0, kAnyFloat), Preserved(args.layout(0))),
          Fresh(DType::kBool, Preserved(args.layout(0)))};
}

constexpr OpRow kRows[] = {
    {"rand randn", Rand, nullptr, Draws},
    {"rand_like randn_like", RandLike, nullptr, Draws},
    {"randint", Randint<0>, nullptr, Draws},
    {"randint.low", Randint<1>, nullptr, Draws},
    {"randint_like", RandintLike<1>, nullptr, Draws},
    {"randint_like.low_dtype", RandintLike<2>, nullptr, Draws},
    {"randperm", Randperm, nullptr, Draws},
    {"random_", AnyLikeSelf, nullptr, Draws},
    {"bernoulli", RealsLikeSelf, nullptr, Draws},
    {"bernoulli.p bernoulli_.float", BernoulliOfNumber, nullptr, Draws},
    {"bernoulli_.Tensor", BernoulliOfTensor, nullptr, Draws},
    {"uniform_", Uniform, nullptr, Draws},
    {"normal_", Normal, nullptr, Draws},
    {"normal.float_float", NormalOfNumbers, nullptr, Draws},
    {"exponential_", Exponential, nullptr, Draws},
    {"multinomial", Multinomial, nullptr, Draws},
    {"native_dropout", Dropout, nullptr, Draws},
};

}  // namespace

std::span<const OpRow> RandomRows() { return kRows; }

}  // namespace dynamo::graph::aten
