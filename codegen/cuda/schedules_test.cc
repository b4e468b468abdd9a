// Each way to schedule a loop nest is taken where it should be, and its source gives the right result.
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "codegen/cuda/plan.h"
#include "codegen/cuda/testing/fixture.h"
#include "codegen/cuda/testing/graphs.h"
#include "gmock/gmock.h"
#include "oracle/comparison.h"
#include "oracle/cuda_runner.h"
#include "oracle/input_data.h"

namespace dynamo::codegen::cuda {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using Numbers = std::vector<int64_t>;

// So small a device has small graphs scheduled as large ones are.
constexpr Target kSmallDevice = {.resident_threads = 512};

// A softmax along the rows of a matrix.
std::string Softmax(std::string_view rows, std::string_view columns) {
  return absl::Substitute(R"(
    %0: f32[$0, $1] = input() index=0 strides=[$1, 1]
    %1: f32[$0] = reduce(%0) kind=max dims=[1]
    %2: f32[$0, $1] = reindex(%1) at=[c0]
    %3: f32[$0, $1] = sub(%0, %2)
    %4: f32[$0, $1] = exp(%3)
    %5: f32[$0] = reduce(%4) kind=sum dims=[1]
    %6: f32[$0, $1] = reindex(%5) at=[c0]
    %7: f32[$0, $1] = div(%4, %6)
    output(%7) strides=[$1, 1])",
                          rows, columns);
}

std::string Reduction(std::string_view rows, std::string_view columns, int dim) {
  return absl::Substitute(R"(
    %0: f32[$0, $1] = input() index=0 strides=[$1, 1]
    %1: f32[$2] = reduce(%0) kind=sum dims=[$3]
    output(%1) strides=[1])",
                          rows, columns, dim == 0 ? columns : rows, dim);
}

std::string Negation(std::string_view dtype, std::string_view length) {
  return absl::Substitute(R"(
    %0: $0[$1] = input() index=0 strides=[1]
    %1: f32[$1] = cast(%0)
    %2: f32[$1] = neg(%1)
    %3: $0[$1] = cast(%2)
    output(%3) strides=[1])",
                          dtype, length);
}

std::string Transposition(std::string_view rows, std::string_view columns) {
  return absl::Substitute(R"(
    %0: f32[$0, $1] = input() index=0 strides=[1, $0]
    %1: f32[$0, $1] = neg(%0)
    output(%1) strides=[$1, 1])",
                          rows, columns);
}

constexpr std::string_view kHistogram = R"(
  %0: f32[8] = input() index=0 strides=[1]
  %1: f32[300] = input() index=1 strides=[1]
  %2: i64[300] = iota() expression=(c0 % 7)
  %3: f32[8] = scatter(%0, %1, %2) at=[0] indexed_dims=[0] accumulate=true
  output(%3) strides=[1])";

std::string SourceOf(const Program& program) {
  std::string source;
  for (const Program::Kernel& kernel : program.kernels) source += kernel.source;
  return source;
}

class Schedules : public testing::DoubleTest {
 protected:
  // Compiles `text` once, with the first of `sizes` as hints, and compares it with the interpreter for each of them.
  Program Checked(std::string_view text, const Options& options = {.target = kSmallDevice},
                  const std::vector<Numbers>& sizes = {{}}, const Numbers& data_seeds = {0, 1, 3}) {
    const std::unique_ptr<Plan> plan =
        Plan::Compile(device(), testing::SymbolicGraph(text), testing::WithHints(options, sizes[0])).value();
    for (const Numbers& each : sizes) {
      EXPECT_TRUE(plan->program().Accepts(each));
      const graph::Graph graph = testing::ConcreteGraph(text, each);
      const auto run = [&](oracle::Spans inputs, oracle::Spans outputs, Host& host) {
        return oracle::RunOnCuda(device(), *plan, {.separates_buffers = true, .sizes = each}, inputs, outputs, host);
      };
      for (const int64_t seed : data_seeds) {
        const std::vector<oracle::Storage> inputs = oracle::RandomInputs(graph, seed);
        EXPECT_EQ(oracle::CompareRun(run, graph, inputs, oracle::Interpret(graph, inputs).value(),
                                     GuardedBuffer::Flush::kEnd),
                  absl::OkStatus());
      }
    }
    return plan->program();
  }
};

TEST_F(Schedules, ElementwiseWorkMovesSixteenBytesAtOnce) {
  EXPECT_THAT(SourceOf(Checked(Negation("i32", "4096"))), HasSubstr("Pack<int, 4>"));
  EXPECT_THAT(SourceOf(Checked(Negation("f16", "4096"))), HasSubstr("Pack<unsigned short, 8>"));
  EXPECT_THAT(SourceOf(Checked(Negation("bf16", "4098"))), HasSubstr("Pack<unsigned short, 2>"));
  EXPECT_THAT(SourceOf(Checked(Negation("bf16", "4099"))), Not(HasSubstr("Pack<")));
}

TEST_F(Schedules, IndicesAreWideOnlyWhereTheyMustBe) {
  const auto source = [](std::string_view length) {
    return SourceOf(Generate(testing::SymbolicGraph(Negation("f16", length))).value());
  };
  EXPECT_THAT(source("2000000000"), Not(HasSubstr("long long")));
  EXPECT_THAT(source("3000000000"), HasSubstr("long long"));
}

TEST_F(Schedules, AShortRowIsReducedWithinAWarp) {
  EXPECT_THAT(SourceOf(Checked(Reduction("50", "100", 1))),
              AllOf(HasSubstr("__shfl_xor_sync"), Not(HasSubstr("__syncthreads"))));
}

TEST_F(Schedules, ALongRowIsReducedByABlock) {
  EXPECT_THAT(SourceOf(Checked(Reduction("3", "5000", 1))),
              AllOf(HasSubstr("__shfl_xor_sync"), HasSubstr("__syncthreads")));
}

TEST_F(Schedules, FewLongReductionsAreSplit) {
  EXPECT_EQ(Checked(Reduction("2", "60000", 1), {}).launches.size(), 2);
  EXPECT_EQ(Checked(Reduction("3000", "40", 0), {}).launches.size(), 2);
}

TEST_F(Schedules, ATranspositionGoesThroughSharedMemory) {
  EXPECT_THAT(SourceOf(Checked(Transposition("70", "45"))), HasSubstr("__shared__"));
}

TEST_F(Schedules, ASoftmaxReadsAShortRowOnceAndALongRowTwice) {
  const auto reads = [&](std::string_view rows, std::string_view columns) {
    const Program program = Checked(Softmax(rows, columns));
    EXPECT_EQ(program.launches.size(), 1);
    return std::ssize(std::vector<std::string>(absl::StrSplit(SourceOf(program), "(b0 + "))) - 1;
  };
  EXPECT_EQ(reads("40", "128"), 1);
  EXPECT_EQ(reads("16", "12000"), 2);
}

TEST_F(Schedules, AScatterIsAtomicUnlessItMustBeDeterministic) {
  // The first style of data has small integers, whose sum is the same in any order.
  EXPECT_THAT(SourceOf(Checked(kHistogram, {}, {{}}, {0})), HasSubstr("atomicAdd"));
  EXPECT_THAT(SourceOf(Checked(kHistogram, {.deterministic = true})), Not(HasSubstr("atomicAdd")));
}

TEST_F(Schedules, OneKernelServesEverySize) {
  const std::vector<Numbers> sizes = {{40, 100}, {2, 2}, {33, 7}, {3, 1500}, {300, 33}};
  for (const Target target : {kSmallDevice, Target()}) {
    for (const std::string& text : {Softmax("s0", "s1"), Reduction("s0", "s1", 0), Reduction("s0", "s1", 1),
                                    Transposition("s0", "s1"), Negation("f16", "8*s0*s1"), Negation("bf16", "s0*s1")}) {
      SCOPED_TRACE(text);
      Checked(text, {.target = target}, sizes, {1});
    }
  }
}

TEST_F(Schedules, LibrariesServeEverySize) {
  const Program program = Checked(R"(
    %0: f32[s0, 3, s1, 9] = input() index=0 strides=[27*s1, 9*s1, 9, 1]
    %1: f32[4, 3, 3, 3] = input() index=1 strides=[27, 9, 3, 1]
    %2: f32[s0, 4, s1, 9] = convolution(%0, %1) stride=[1, 1] padding=[1, 1] dilation=[1, 1] groups=1
    %3: f32[s0, 4, 9, s1] = reindex(%2) at=[c0, c1, c3, c2]
    %4: f32[s0, 4, s1, s1] = matmul(%2, %3)
    output(%4) strides=[4*s1*s1, s1*s1, s1, 1])",
                                  {}, {{2, 40}, {3, 2}, {5, 17}}, {0});
  EXPECT_THAT(program.Describe(), AllOf(HasSubstr("cudnn convolution"), HasSubstr("cublas matmul")));
}

TEST_F(Schedules, AHalfPrecisionLinearLayerIsOneCallWithItsBias) {
  const Program program = Checked(R"(
    %0: bf16[40, 64] = input() index=0 strides=[64, 1]
    %1: bf16[64, 48] = input() index=1 strides=[1, 64]
    %2: bf16[48] = input() index=2 strides=[1]
    %3: f32[40, 64] = cast(%0)
    %4: f32[64, 48] = cast(%1)
    %5: f32[48] = cast(%2)
    %6: f32[40, 48] = matmul(%3, %4)
    %7: f32[40, 48] = reindex(%5) at=[c1]
    %8: f32[40, 48] = add(%6, %7)
    %9: bf16[40, 48] = cast(%8)
    output(%9) strides=[48, 1])");
  ASSERT_EQ(program.launches.size(), 1) << program.Describe();
  EXPECT_THAT(program.Describe(), AllOf(HasSubstr("cublas matmul bf16"), HasSubstr("bf16:48/1 -> bf16")));
}

TEST_F(Schedules, AttentionIsLeftToCudnnIfThatHasAKernel) {
  constexpr std::string_view kAttention = R"(
    %0: f16[2, 2, 9, 16] = input() index=0 strides=[288, 16, 32, 1]
    %1: f16[2, 2, 11, 16] = input() index=1 strides=[352, 176, 16, 1]
    %2: f32[2, 2, 9, 16] = cast(%0)
    %3: f32[2, 2, 11, 16] = cast(%1)
    %4: f32[2, 2, 9, 16] = attention(%2, %3, %3) scale=0.25 causal=false
    %5: f16[2, 2, 9, 16] = cast(%4)
    output(%5) strides=[288, 16, 32, 1])";
  controls.has_attention_engine = false;
  EXPECT_THAT(Checked(kAttention, {}, {{}}, {1}).Describe(), Not(HasSubstr("cudnn")));
  controls.has_attention_engine = true;
  const Program program = Checked(kAttention, {}, {{}}, {1});
  EXPECT_EQ(program.launches.size(), 1);
  EXPECT_THAT(program.Describe(), HasSubstr("cudnn attention"));
}

}  // namespace

}  // namespace dynamo::codegen::cuda
