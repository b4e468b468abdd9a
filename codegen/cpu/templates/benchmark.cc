// Prints the speed and the compile time of the templates on shapes from common models.
//
//   tools/dev bazel run //codegen/cpu/templates:benchmark [-- part of a name]
//
// As in a model, successive calls read different copies of the weights, which together outgrow the caches.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"
#include "codegen/cpu/parallel_for.h"
#include "codegen/cpu/templates/harness.h"
#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {
namespace {

double Now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// Nothing but multiply-adds, on every thread. Timing it between samples follows the machine as its speed drifts.
class PeakProbe {
 public:
  explicit PeakProbe(const Machine& machine) {
    constexpr int64_t kSteps = 20000;
    constexpr int kChains = 12;
    const int lanes = machine.target.lanes(graph::DType::kF32);
    kernel::Builder b;
    const kernel::Value memory = b.Scratch(graph::DType::kF32, int64_t{kChains} * lanes);
    b.ForEachTask(machine.threads, [&](kernel::Value) {
      kernel::Values chains;
      for (int i = 0; i < kChains; ++i) chains.push_back(b.Constant(graph::DType::kF32, i, lanes));
      chains = b.For(0, kSteps, 1, chains, [&](kernel::Value, kernel::Values next) {
        for (kernel::Value& chain : next) chain = b.Fma(chain, 0.75, 0.75);
        return next;
      });
      for (int i = 0; i < kChains; ++i) b.Store(memory + i * lanes, chains[i]);
    });
    runner_.emplace(b, machine.target.isa);
    products_ = static_cast<double>(kSteps * kChains * lanes * machine.threads);
  }

  double SecondsPerProduct() const {
    const double start = Now();
    runner_->Run({});
    return (Now() - start) / products_;
  }

 private:
  std::optional<Runner> runner_;
  double products_;
};

double Median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

class Benchmark {
 public:
  Benchmark(const Target& target, std::string_view filter) : machine_{target, ThreadCount()}, filter_(filter) {}

  void Linear(int64_t m, int64_t k, int64_t n, bool weights_are_n_by_k = true) {
    const std::string name = absl::StrFormat("%s %dx%dx%d", weights_are_n_by_k ? "linear" : "matmul", m, k, n);
    if (!Wanted(name)) return;
    Harness harness(graph::DType::kF32, machine_);
    const Array& x = harness.Operand({m, k}, {k, 1});
    const Array& weight = harness.Operand({k, n}, weights_are_n_by_k ? Integers{1, k} : Integers{n, 1});
    Measure(name, harness, MatmulProblem{x.tensor(), weight.tensor()}, weight, m * k * n);
  }

  // Two square images, channels-last unless they have only three channels.
  void Convolution(int64_t side, int64_t channels, int64_t outputs, int64_t window, int64_t stride,
                   int64_t groups = 1) {
    const std::string name = absl::StrFormat("%s %d %d->%d %dx%d/%d", groups > 1 ? "depthwise" : "conv", side, channels,
                                             outputs, window, window, stride);
    if (!Wanted(name)) return;
    Harness harness(graph::DType::kF32, machine_);
    const Integers image = {2, channels, side, side};
    const Integers filters = {outputs, channels / groups, window, window};
    const Array& input = harness.Operand(image, channels == 3 ? RowMajor(image) : ChannelsLast(image));
    const Array& weight = harness.Operand(filters, RowMajor(filters));
    const ConvolutionProblem problem = UniformConvolution(input, weight, stride, window == stride ? 0 : window / 2);
    Measure(name, harness, problem, weight, 2 * Product(ToIntegers(problem.result_sizes)) * Product(filters));
  }

  void Attention(int64_t batch, int64_t heads, int64_t tokens, int64_t size) {
    const std::string name = absl::StrFormat("attention %dx%dx%dx%d", batch, heads, tokens, size);
    if (!Wanted(name)) return;
    Harness harness(graph::DType::kF32, machine_);
    const Integers sizes = {batch, heads, tokens, size};
    auto operand = [&] { return harness.Operand(sizes, StridesInOrder(sizes, {0, 2, 1, 3})).tensor(); };
    const Array& query = harness.Operand(sizes, StridesInOrder(sizes, {0, 2, 1, 3}));
    Measure(name, harness, AttentionProblem{query.tensor(), operand(), operand()}, query, 2 * Product(sizes) * tokens,
            false);
  }

 private:
  bool Wanted(const std::string& name) const { return name.find(filter_) != std::string::npos; }

  template <typename Problem>
  void Measure(const std::string& name, Harness& harness, const Problem& problem, const Array& weight, int64_t products,
               bool rotates = true) {
    double start = Now();
    harness.Compile(problem, false);
    const double compile_seconds = Now() - start;

    constexpr size_t kColdBytes = size_t{96} << 20;
    constexpr int64_t kSmallProblem = 2'000'000;  // Such layers belong to small models, whose weights stay in cache.
    const std::span<const std::byte> bytes = weight.memory().As<const std::byte>();
    std::deque<FencedMemory> copies;
    do {
      std::memcpy(copies.emplace_back(bytes.size()).data(), bytes.data(), bytes.size());
    } while (rotates && products > kSmallProblem && copies.size() * bytes.size() < kColdBytes && copies.size() < 400);
    std::vector<void*> buffers = harness.buffers();
    void*& weight_buffer = *std::ranges::find(buffers, weight.memory().data());

    const int64_t calls_per_sample = CeilDiv(kSmallProblem, products + 1000);
    std::vector<double> samples;
    std::vector<double> shares_of_peak;
    for (const double end = Now() + 0.15; (start = Now()) < end;) {
      weight_buffer = copies[samples.size() % copies.size()].data();
      for (int64_t i = 0; i < calls_per_sample; ++i) harness.runner().Run(buffers);
      samples.push_back((Now() - start) / static_cast<double>(calls_per_sample));
      shares_of_peak.push_back(peak_.SecondsPerProduct() * static_cast<double>(products) / samples.back());
    }
    const double median = Median(samples);
    absl::PrintF("%-32s %10.2f us %6.0f GFLOP/s %4.0f%% of peak   compiled in %5.1f ms\n", name, median * 1e6,
                 2e-9 * static_cast<double>(products) / median, 100 * Median(shares_of_peak), compile_seconds * 1e3);
    std::fflush(stdout);
  }

  Machine machine_;
  PeakProbe peak_{machine_};
  std::string_view filter_;
};

void RunAll(Benchmark& run) {
  for (const Integers& mkn : std::vector<Integers>{{1, 8, 8},
                                                   {1, 32, 32},
                                                   {8, 256, 512},
                                                   {2, 1280, 1000},
                                                   {128, 768, 768},
                                                   {128, 768, 3072},
                                                   {128, 3072, 768},
                                                   {128, 384, 384},
                                                   {128, 512, 1376},
                                                   {96, 512, 512},
                                                   {96, 2048, 512},
                                                   {394, 192, 576},
                                                   {394, 768, 192},
                                                   {6272, 40, 160},
                                                   {6272, 160, 40},
                                                   {98, 1280, 320},
                                                   {1024, 1024, 1024}}) {
    run.Linear(mkn[0], mkn[1], mkn[2]);
  }
  run.Linear(128, 768, 2304, false);
  run.Linear(128, 3072, 768, false);

  run.Convolution(224, 3, 64, 7, 2);
  run.Convolution(224, 3, 16, 3, 2);
  run.Convolution(224, 3, 40, 4, 4);
  run.Convolution(224, 3, 192, 16, 16);
  for (int64_t scale : {1, 2, 4, 8}) run.Convolution(56 / scale, 64 * scale, 64 * scale, 3, 1);
  run.Convolution(28, 128, 256, 3, 2);
  run.Convolution(28, 128, 256, 1, 2);
  run.Convolution(112, 16, 64, 1, 1);
  run.Convolution(14, 112, 672, 1, 1);
  run.Convolution(7, 960, 160, 1, 1);

  run.Convolution(112, 16, 16, 3, 1, 16);
  run.Convolution(112, 64, 64, 3, 2, 64);
  run.Convolution(56, 40, 40, 7, 1, 40);
  run.Convolution(28, 120, 120, 5, 1, 120);
  run.Convolution(14, 672, 672, 3, 1, 672);
  run.Convolution(7, 960, 960, 5, 1, 960);

  run.Attention(4, 12, 32, 32);
  run.Attention(2, 12, 64, 64);
  run.Attention(2, 3, 197, 64);
  run.Attention(1, 8, 1024, 64);
}

}  // namespace
}  // namespace dynamo::codegen::cpu

int main(int argc, char** argv) {
  namespace cpu = dynamo::codegen::cpu;
  const absl::StatusOr<cpu::Target> target = cpu::HostTarget();
  if (!target.ok()) {
    absl::FPrintF(stderr, "%s\n", target.status().message());
    return 1;
  }
  cpu::Benchmark benchmark(*target, argc > 1 ? argv[1] : "");
  cpu::RunAll(benchmark);
  return 0;
}
