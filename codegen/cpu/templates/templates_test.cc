// Compares each template with plain loops, on chosen and on random problems.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "codegen/cpu/templates/harness.h"

namespace dynamo::codegen::cpu {
namespace {

using graph::DType;
using Reference = std::function<double(const Integers&)>;

class TemplateTest : public testing::TestWithParam<Isa> {
 protected:
  // Run with --gtest_repeat=N --gtest_shuffle for other problems.
  TemplateTest() : random_(GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0) {
    random_.discard(1000 * static_cast<uint64_t>(GetParam()));
  }

  static Target target() { return {.isa = GetParam()}; }

  int64_t Between(int64_t low, int64_t high) { return low + static_cast<int64_t>(random_() % (high - low + 1)); }
  int64_t OneOf(const Integers& choices) { return choices[Between(0, std::ssize(choices) - 1)]; }
  int64_t AnySize(int64_t most) {
    return std::min(most, OneOf({1, Between(1, 9), Between(1, most), 16 * Between(1, 6)}));
  }
  DType AnyDType() { return Between(0, 3) == 0 ? DType::kF64 : DType::kF32; }

  // Tiny caches make small problems take the paths that large ones do.
  Machine AnyMachine() {
    Machine machine{target(), static_cast<int>(OneOf({1, 2, 3, 8}))};
    machine.target.l2_bytes = OneOf({16 << 10, 64 << 10, 1 << 20});
    machine.target.l1_bytes = machine.target.l2_bytes / 32;
    return machine;
  }

  // Mostly `usual`; sometimes permuted, spread out or broadcast.
  Integers AnyStrides(const Integers& sizes, const Integers& usual) {
    if (Between(0, 2) != 0) return usual;
    std::vector<int> order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    Integers strides = StridesInOrder(sizes, order);
    const int64_t spread = OneOf({1, 1, 2, 3});
    for (int64_t& stride : strides) stride *= Between(0, 7) == 0 ? 0 : spread;
    return strides;
  }

  // The reference is slow, so a large result has only some of its elements checked for their value.
  void ExpectResult(const Harness& harness, const Array& result, int64_t depth, const Reference& reference) {
    harness.Run();
    const Integers& sizes = result.sizes();
    const int64_t work = std::accumulate(sizes.begin(), sizes.end(), depth, std::multiplies());
    const double tolerance = (result.tensor().data.dtype() == DType::kF32 ? 3e-6 : 1e-14) * std::sqrt(depth);
    int mistakes = 0;
    ForEachCoordinate(sizes, [&](const Integers& at) {
      const double got = result.Get(at);
      if (mistakes > 0 || (std::isfinite(got) && got != 0 && Between(0, work / 30000) != 0)) return;
      const double want = reference(at);
      if (std::isfinite(want) ? std::abs(got - want) <= tolerance * (1 + std::abs(want))
                              : got == want || (std::isnan(got) && std::isnan(want)))
        return;
      ++mistakes;
      ADD_FAILURE() << "got " << got << " for " << want << " at " << testing::PrintToString(at);
    });
  }

  static std::string Describe(const Array& array) {
    return testing::PrintToString(std::pair(array.sizes(), array.strides()));
  }

  void CheckMatmul(Harness& harness, const Array& a, const Array& b) {
    SCOPED_TRACE(Describe(a) + Describe(b));
    const int64_t depth = a.sizes().back();
    ExpectResult(harness, harness.Compile(MatmulProblem{a.tensor(), b.tensor()}, true), depth, [&](const Integers& at) {
      Integers left = at;
      Integers right = at;
      double sum = 0;
      for (int64_t k = 0; k < depth; ++k) {
        left.back() = right.end()[-2] = k;
        sum += a.Get(left) * b.Get(right);
      }
      return sum;
    });
  }

  void CheckConvolution(Harness& harness, const Array& input, const Array& weight, const ConvolutionProblem& p) {
    SCOPED_TRACE(Describe(input) + Describe(weight) +
                 testing::PrintToString(std::tuple(p.stride, p.padding, p.dilation)));
    Integers window = ToIntegers(p.weight.sizes);
    window[0] = 1;
    const int64_t depth = std::accumulate(window.begin(), window.end(), int64_t{1}, std::multiplies());
    ExpectResult(harness, harness.Compile(p, true), depth, [&](const Integers& at) {
      double sum = 0;
      Integers source = at;
      ForEachCoordinate(window, [&](Integers tap) {
        source[1] = at[1] / (p.weight.sizes[0].constant() / p.groups) * window[1] + tap[1];
        for (size_t d = 2; d < at.size(); ++d) {
          source[d] = at[d] * p.stride[d - 2] + tap[d] * p.dilation[d - 2] - p.padding[d - 2];
          if (source[d] < 0 || source[d] >= p.input.sizes[d].constant()) return;
        }
        tap[0] = at[1];
        sum += input.Get(source) * weight.Get(tap);
      });
      return sum;
    });
  }

  void CheckRandomConvolution(int64_t groups, int64_t channels, int64_t outputs) {
    Harness harness(AnyDType(), AnyMachine());
    const int64_t rank = OneOf({1, 2, 2, 2, 3});
    Integers input_sizes = {Between(1, 3), groups * channels};
    Integers weight_sizes = {groups * outputs, channels};
    ConvolutionProblem problem{.groups = groups};
    const bool pads = Between(0, 2) != 0;
    for (int64_t d = 0; d < rank; ++d) {
      weight_sizes.push_back(rank == 1 ? OneOf({1, 3, 4, 17}) : OneOf({1, 1, 2, 3, 3, 5}));
      problem.stride.push_back(OneOf({1, 1, 2, 3}));
      problem.dilation.push_back(OneOf({1, 1, 2}));
      problem.padding.push_back(pads ? Between(0, 3) : 0);
      const int64_t fewest = (weight_sizes.back() - 1) * problem.dilation[d] + 1 - 2 * problem.padding[d];
      input_sizes.push_back(std::max<int64_t>(fewest, 1) + Between(0, rank == 1 ? 300 : rank == 2 ? 24 : 6));
      problem.result_sizes.push_back((input_sizes.back() - fewest) / problem.stride[d] + 1);
    }
    auto layout = [&](const Integers& sizes) {
      return AnyStrides(sizes, Between(0, 1) == 0 ? RowMajor(sizes) : ChannelsLast(sizes));
    };
    const Array& input = harness.Operand(input_sizes, layout(input_sizes));
    const Array& weight = harness.Operand(weight_sizes, layout(weight_sizes));
    problem.input = input.tensor();
    problem.weight = weight.tensor();
    CheckConvolution(harness, input, weight, problem);
  }

  void CheckAttention(Harness& harness, const Array& q, const Array& k, const Array& v, const Array* mask,
                      bool causal) {
    SCOPED_TRACE(Describe(q) + Describe(k) + Describe(v) + (causal ? " causal" : ""));
    AttentionProblem problem{q.tensor(), k.tensor(), v.tensor(), std::nullopt, causal, 0.7};
    if (mask != nullptr) problem.mask = mask->tensor();
    const int64_t keys = problem.key.sizes[2].constant();
    const int64_t size = problem.key.sizes[3].constant();
    ExpectResult(harness, harness.Compile(problem, true), 4 * keys * size, [&](const Integers& at) {
      const int64_t head = at[1] / (problem.query.sizes[1].constant() / problem.key.sizes[1].constant());
      double weights = 0;
      double sum = 0;
      for (int64_t key = 0; key < keys && (!causal || key <= at[2]); ++key) {
        double score = mask != nullptr ? mask->Get({at[0], at[1], at[2], key}) : 0;
        for (int64_t d = 0; d < size; ++d)
          score += problem.scale * q.Get({at[0], at[1], at[2], d}) * k.Get({at[0], head, key, d});
        weights += std::exp(score);
        sum += std::exp(score) * v.Get({at[0], head, key, at[3]});
      }
      return weights == 0 ? 0 : sum / weights;
    });
  }

  std::mt19937_64 random_;
};
INSTANTIATE_TEST_SUITE_P(, TemplateTest, testing::Values(Isa::kAvx512, Isa::kAvx2, Isa::kPortable),
                         [](const auto& each) { return std::string(Name(each.param)); });

TEST_P(TemplateTest, LinearLayers) {
  for (const Integers& mkn : std::vector<Integers>{{1, 8, 8},
                                                   {8, 256, 100},
                                                   {64, 1100, 500},
                                                   {197, 70, 600},
                                                   {900, 40, 24},
                                                   {1, 256, 512},
                                                   {3, 131, 777},
                                                   {4, 200, 25},
                                                   {7, 259, 530},
                                                   {2, 7, 30001}}) {
    for (const Integers& weight_strides : {Integers{1, mkn[1]}, Integers{mkn[2], 1}}) {
      Harness harness(DType::kF32, {target(), 2});
      const Array& x = harness.Operand({mkn[0], mkn[1]}, {mkn[1], 1});
      CheckMatmul(harness, x, harness.Operand({mkn[1], mkn[2]}, weight_strides));
    }
  }
}

TEST_P(TemplateTest, RandomMatmuls) {
  for (int i = 0; i < 24; ++i) {
    Harness harness(AnyDType(), AnyMachine());
    const Integers a_sizes = {OneOf({1, 1, 2}), OneOf({1, 1, 3}), AnySize(450), AnySize(400)};
    const Integers b_sizes = {a_sizes[0], a_sizes[1], a_sizes[3], AnySize(450)};
    Integers b_strides = Between(0, 2) == 0 ? RowMajor(b_sizes) : StridesInOrder(b_sizes, {0, 1, 3, 2});
    if (Between(0, 1) == 0) b_strides[0] = b_strides[1] = 0;
    const Array& a = harness.Operand(a_sizes, AnyStrides(a_sizes, RowMajor(a_sizes)));
    CheckMatmul(harness, a, harness.Operand(b_sizes, AnyStrides(b_sizes, b_strides)));
  }
}

TEST_P(TemplateTest, RandomDenseConvolutions) {
  for (int i = 0; i < 16; ++i) {
    const int64_t groups = OneOf({1, 1, 1, 2, 3});
    const int64_t channels = AnySize(40);
    CheckRandomConvolution(groups, channels, AnySize(90));
  }
}

TEST_P(TemplateTest, RandomWinogradConvolutions) {
  for (int i = 0; i < 16; ++i) {
    Harness harness(DType::kF32, AnyMachine());
    const Integers input_sizes = {Between(1, 3), 24 + AnySize(130), Between(7, 22), Between(7, 22)};
    const Integers weight_sizes = {15 + AnySize(290), input_sizes[1], 3, 3};
    const Array& input = harness.Operand(input_sizes, ChannelsLast(input_sizes));
    Array& weight = harness.Operand(
        weight_sizes, AnyStrides(weight_sizes, i % 2 == 0 ? RowMajor(weight_sizes) : ChannelsLast(weight_sizes)));
    // Each zero has its block multiplied directly.
    for (int64_t zeros = Between(0, 3); zeros > 0; --zeros) {
      weight.Set({Between(0, weight_sizes[0] - 1), Between(0, weight_sizes[1] - 1), 1, 2}, 0);
    }
    CheckConvolution(harness, input, weight, UniformConvolution(input, weight, 1, Between(0, 3)));
  }
}

// Winograd's sums of pixels would give NaN for each of the first two, and rounding errors of 1e5 for the last.
TEST_P(TemplateTest, ConvolutionsKeepInfinitiesAndHideMaskedPixels) {
  for (const double pixel : {HUGE_VAL, 3e38, 1e12}) {
    Harness harness(DType::kF32, {target(), 2});
    Array& input = harness.Operand({1, 32, 12, 12}, ChannelsLast({1, 32, 12, 12}));
    Array& weight = harness.Operand({32, 32, 3, 3}, RowMajor({32, 32, 3, 3}));
    input.Set({0, 5, 5, 5}, pixel);
    input.Set({0, 5, 5, 6}, pixel);
    ForEachCoordinate({32, 3, 3}, [&](const Integers& at) {
      weight.Set({at[0], 5, at[1], at[2]}, pixel == 1e12 && at[2] == 2 ? 0 : 0.3);
    });
    CheckConvolution(harness, input, weight, UniformConvolution(input, weight, 1, 1));
  }
}

TEST_P(TemplateTest, RandomDepthwiseConvolutions) {
  for (int i = 0; i < 8; ++i) CheckRandomConvolution(AnySize(50) + 1, 1, 1);
}

TEST_P(TemplateTest, PointwiseConvolution) {
  Harness harness(DType::kF32, {target(), 2});
  const Array& input = harness.Operand({2, 48, 7, 7}, ChannelsLast({2, 48, 7, 7}));
  const Array& weight = harness.Operand({200, 48, 1, 1}, {48, 1, 1, 1});
  CheckConvolution(harness, input, weight, UniformConvolution(input, weight, 1, 0));
}

TEST_P(TemplateTest, RandomAttention) {
  for (int i = 0; i < 10; ++i) {
    Harness harness(AnyDType(), AnyMachine());
    auto operand = [&](const Integers& sizes) -> Array& {
      return harness.Operand(sizes, AnyStrides(sizes, RowMajor(sizes)));
    };
    const Integers keys = {Between(1, 2), Between(1, 2), AnySize(100), AnySize(40)};
    const Integers queries = {keys[0], keys[1] * Between(1, 3), AnySize(100), keys[3]};
    const Array& q = operand(queries);
    const Array& k = operand(keys);
    const Array& v = operand({keys[0], keys[1], keys[2], AnySize(70)});
    const Array* mask = i % 2 == 0 ? &operand({queries[0], queries[1], queries[2], keys[2]}) : nullptr;
    CheckAttention(harness, q, k, v, mask, i % 3 == 0);
  }
}

TEST_P(TemplateTest, AttentionGivesZerosForMaskedRowsAndKeepsNans) {
  Harness harness(DType::kF32, {target(), 1});
  auto operand = [&](const Integers& sizes) -> Array& { return harness.Operand(sizes, RowMajor(sizes)); };
  Array& q = operand({1, 1, 4, 3});
  const Array& k = operand({1, 1, 19, 3});
  const Array& v = operand({1, 1, 19, 5});
  Array& mask = operand({1, 1, 4, 19});
  for (int64_t key = 0; key < 19; ++key) mask.Set({0, 0, 1, key}, -HUGE_VAL);
  mask.Set({0, 0, 2, 7}, -HUGE_VAL);
  q.Set({0, 0, 3, 0}, std::nan(""));
  CheckAttention(harness, q, k, v, &mask, false);
}

}  // namespace
}  // namespace dynamo::codegen::cpu
